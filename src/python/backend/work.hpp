// PyTorch's handle on an asynchronous call on CPU tensors. Dropping it does not cancel the call.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <utility>

#include "group.hpp"

namespace ringlet::pytorch {

[[noreturn]] inline void fail_to_wait(c10d::OpType kind, int rank, std::chrono::milliseconds time) {
  fail("waiting for " + c10d::opTypeToString(kind) + " on rank " + std::to_string(rank) +
       " timed out after " + std::to_string(time.count()) + " ms");
}

class Work final : public c10d::Work {
 public:
  // `status` is null except in a receive.
  Work(int rank, c10d::OpType kind, std::shared_ptr<Group> group, std::shared_ptr<Call> call,
       std::shared_ptr<const ringlet_status_t> status)
      : c10d::Work(rank, kind),
        group_(std::move(group)),
        call_(std::move(call)),
        status_(std::move(status)) {}

  ~Work() override {
    try {
      if (!group_->inherited() && !call_->finish(0)) group_->watcher->watch(call_);
    } catch (const std::exception& error) {
      TORCH_WARN("Ringlet: cannot follow a call whose Work was dropped: ", error.what());
    }
  }

  bool isCompleted() override {
    if (!call_->finish(0)) return false;
    const Future future = call_->future();
    return !future || future->completed();
  }

  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override { return group_->collected(call_->error()); }
  uint64_t getSequencenumber() const override { return call_->number(); }

  // When the time runs out the call goes on, and can be waited for again.
  bool wait(std::chrono::milliseconds timeout) override {
    if (!await(timeout.count() > 0 ? after(timeout) : Deadline::max())) {
      fail_to_wait(opType_, rank_, timeout);
    }
    if (const Future future = call_->future()) future->wait();
    rethrow();
    synchronize();
    return true;
  }

  int sourceRank() const override {
    if (!status_) fail("only a receive has a source rank");
    check_succeeded("the source rank");
    return status_->source;
  }

  Tensors result() override {
    check_succeeded("the result");
    return call_->results();
  }

  Future getFuture() override {
    if (!call_->make_future()) return call_->future();
    // PyTorch does not say when a future is waited for, so asking for one ends a receive's
    // standing.
    if (call_->finish(call_->is_standing() ? 1e-6 : 0)) {
      group_->collected(call_->error());
      call_->publish();
    } else {
      group_->watcher->watch(call_);
    }
    return call_->future();
  }

  void abort() override {
    if (!call_->finish(0)) group_->abort("a Work was aborted");
  }

  bool await(Deadline deadline) { return call_->await(deadline); }

 private:
  void rethrow() const {
    if (const std::exception_ptr error = exception()) std::rethrow_exception(error);
  }

  void check_succeeded(const char* what) const {
    if (!call_->finish(0)) fail(std::string(what) + " is not known yet: call wait() first");
    rethrow();
  }

  const std::shared_ptr<Group> group_;
  const std::shared_ptr<Call> call_;
  const std::shared_ptr<const ringlet_status_t> status_;
};

}  // namespace ringlet::pytorch
