// PyTorch's handle on an asynchronous call on CUDA tensors, which is already in the side stream.
//
// PyTorch's allocator hands a freed block straight back to the stream that it was allocated on. So
// the call's tensors are kept until the caller's stream has waited. If it never does, the allocator
// is told of the side stream instead, which is as safe but frees the memory later.
#pragma once

#include "work.hpp"

namespace ringlet::pytorch {

class CudaWork final : public c10d::Work {
 public:
  struct Queued {
    c10::Stream caller;
    c10::Stream side;
    SharedMark end;
    uint64_t number;
    bool blocks_host;
    std::optional<int> source;  // of a receive
  };

  // The side stream must be current, so that the future's event is recorded there.
  CudaWork(int rank, c10d::OpType kind, std::shared_ptr<Group> group, Queued queued,
           const Buffers& buffers)
      : c10d::Work(rank, kind),
        group_(std::move(group)),
        queued_(std::move(queued)),
        results_(buffers.results()),
        future_(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(),
                                                         std::vector{queued_.side.device()})),
        kept_(buffers.retained().vec()) {
    future_->markCompleted(c10::IValue(results_));
  }

  ~CudaWork() override {
    if (group_->inherited()) return;
    try {
      for (const c10::Storage& storage : kept_) {
        if (storage.data() != nullptr)
          cuda().recordDataPtrOnStream(storage.data_ptr(), queued_.side);
      }
    } catch (const std::exception& error) {
      TORCH_WARN("Ringlet: cannot keep a pending call's tensors from reuse: ", error.what());
    }
  }

  bool isCompleted() override { return queued_.end->reached(); }
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override { return group_->failure(); }
  uint64_t getSequencenumber() const override { return queued_.number; }
  Tensors result() override { return results_; }
  Future getFuture() override { return future_; }
  void blockCurrentStream() override { synchronize(); }

  void synchronize() override {
    const c10::Stream current = cuda().getStream(queued_.side.device());
    queued_.end->hold_back(current);
    std::vector<c10::Storage> released;  // after the lock, since dropping them may take the GIL
    if (const std::lock_guard lock(mutex_); current == queued_.caller) released.swap(kept_);
    c10d::Work::synchronize();
  }

  // A timeout makes the host wait. When it runs out the call goes on.
  bool wait(std::chrono::milliseconds timeout) override {
    if (timeout.count() > 0) {
      if (!queued_.end->await(after(timeout))) fail_to_wait(opType_, rank_, timeout);
    } else if (queued_.blocks_host) {
      queued_.end->await(Deadline::max());
    }
    synchronize();
    if (const std::exception_ptr error = exception()) std::rethrow_exception(error);
    return true;
  }

  int sourceRank() const override {
    if (!queued_.source) fail("only a receive has a source rank");
    return *queued_.source;
  }

  void abort() override {
    if (!isCompleted()) group_->abort("a Work was aborted");
  }

 private:
  const std::shared_ptr<Group> group_;
  const Queued queued_;
  const Tensors results_;
  const Future future_;
  std::vector<c10::Storage> kept_;  // under mutex_
};

}  // namespace ringlet::pytorch
