// Starts a group's calls: on the host or in a stream, at once or as part of a batch.
//
// A batch is one of Ringlet's groups, which is opened only when the batch ends. That group takes in
// every call of its thread, and the program may use other process groups meanwhile.
#pragma once

#include <atomic>
#include <map>
#include <thread>

#include "cuda_work.hpp"
#include "launch.hpp"

namespace ringlet::pytorch {

class Launcher {
 public:
  Launcher(std::shared_ptr<Group> group, int rank, Aliases aliases)
      : group_(std::move(group)), rank_(rank), aliases_(std::move(aliases)) {}

  std::atomic<uint64_t> collectives = 0;

  // A synchronous call has no Work, as in PyTorch's NCCL backend, and nor has a part of a batch.
  // A batch calls `start` later, so it must capture by value.
  template <typename Start>
  WorkPointer run(const Launch& launch, Buffers& buffers, Start start) {
    Batch* const batch = open_batch();
    if (batch == nullptr) return run_now(launch, kind_of(launch), buffers, start);
    buffers.retain();
    batch->push_back({launch, std::move(buffers), std::move(start)});
    return nullptr;
  }

  // For a backend that has been reconfigured. No call may be starting.
  void restart(std::shared_ptr<Group> group, int rank) {
    group_ = std::move(group);
    rank_ = rank;
    collectives = 0;
    messages_ = 0;
  }

  // For a call that needs its own results to go on.
  void refuse_in_batch(const char* what) {
    if (open_batch() != nullptr) fail(std::string(what) + " cannot be coalesced");
  }

  // This thread's calls are kept until end_batch(). An unended batch is dropped.
  void start_batch() {
    cancel_batch();
    has_batched_.store(true, std::memory_order_relaxed);
    const std::lock_guard lock(mutex_);
    batches_.try_emplace(std::this_thread::get_id());
  }

  void cancel_batch() { take_batch(); }

  WorkPointer end_batch() {
    const auto taken = take_batch();
    if (taken.empty()) fail("this thread is not coalescing calls");
    Batch& parts = taken.mapped();
    if (parts.empty()) return nullptr;
    refuse_overlapping_messages(parts);
    refuse_chains_through_copies(parts);
    Launch whole{.kind = OpType::COALESCED, .asynchronous = false};
    Streams::Kind kind = kind_of(parts.front().launch);
    Buffers buffers;
    for (Part& part : parts) {
      whole.asynchronous |= part.launch.asynchronous;
      if (part.launch.is_message() != parts.front().launch.is_message()) kind = Streams::kMixed;
      buffers.take(std::move(part.buffers));
    }
    if (kind == Streams::kInLine && whole.asynchronous) kind = Streams::kAside;
    whole.standing = std::ranges::all_of(parts, &Launch::is_receive, &Part::launch);
    return run_now(whole, kind, buffers, [&](Context context) {
      return start_together(context, parts.size(), [&](Context c, size_t i) {
        const ringlet_options_t options = parts[i].launch.adapt(*c.options);
        c.options = &options;
        return parts[i].start(c);
      });
    });
  }

 private:
  using StartReference = c10::function_ref<ringlet_result_t(Context)>;

  struct Part {
    Launch launch;
    Buffers buffers;
    std::function<ringlet_result_t(Context)> start;
  };
  using Batch = std::vector<Part>;
  using Batches = std::map<std::thread::id, Batch>;

  Batch* open_batch() {
    if (!has_batched_.load(std::memory_order_relaxed)) return nullptr;
    const std::lock_guard lock(mutex_);
    const auto found = batches_.find(std::this_thread::get_id());
    return found == batches_.end() ? nullptr : &found->second;
  }

  Batches::node_type take_batch() {
    const std::lock_guard lock(mutex_);
    return batches_.extract(std::this_thread::get_id());
  }

  // A batch's messages move side by side, so what such a send would carry is a matter of chance.
  static void refuse_overlapping_messages(const Batch& parts) {
    MemoryUses uses;
    for (const Part& part : parts) {
      if (!part.launch.is_message()) continue;
      const bool receiving = part.launch.is_receive();
      for (const at::Tensor& flat : part.buffers.held())
        uses.add(flat, receiving ? 1 : 0, receiving);
    }
    if (uses.collide()) fail("a batch receives into memory that it also sends: clone one of them");
  }

  // Inputs are copied before a batch starts and outputs after it ends, so a collective that goes
  // through a copy can neither see an earlier one's result nor pass on its own.
  static void refuse_chains_through_copies(const Batch& parts) {
    for (auto later = parts.begin(); later != parts.end(); ++later) {
      if (later->launch.is_message()) continue;
      for (auto earlier = parts.begin(); earlier != later; ++earlier) {
        if (!earlier->buffers.copies() && !later->buffers.copies()) continue;
        const at::TensorList written = earlier->buffers.outputs();
        if (share_an_element(written, later->buffers.inputs()) ||
            share_an_element(written, later->buffers.outputs())) {
          fail(
              "a coalesced call uses the output of an earlier one, which works only for "
              "contiguous tensors outside lists: end the block between them");
        }
      }
    }
  }

  static Streams::Kind kind_of(const Launch& launch) {
    if (launch.is_message()) return Streams::messages(std::max(launch.peer, 0), launch.is_send());
    return launch.asynchronous ? Streams::kAside : Streams::kInLine;
  }

  // Gives the call's number.
  uint64_t count(Streams::Kind kind, const Entries& entries) {
    const bool ordered = kind == Streams::kAside || kind == Streams::kInLine;
    const uint64_t number = ordered ? ++collectives : Call::kUnordered;
    if (!ordered) ++messages_;
    for (const std::shared_ptr<Entry>& entry : entries) {
      entry->collectives = ordered ? number : collectives.load();
      entry->messages = messages_;
      Recorder::instance().add(entry);
    }
    return number;
  }

  // A refused call has done nothing. Any other may have written its outputs.
  void check_start(ringlet_result_t result, const Buffers& buffers, uint64_t number,
                   const CtrlC& ctrl_c = {}) {
    const bool refused =
        result == RINGLET_ERROR_INVALID_ARGUMENT || result == RINGLET_ERROR_INVALID_USAGE;
    if (refused && number != Call::kUnordered) --collectives;
    if (!refused) buffers.bump_versions();
    if (!refused && result != RINGLET_SUCCESS) group_->watcher->watchdog.disarm();
    if (result != RINGLET_SUCCESS) retire(buffers.entries, false);
    ctrl_c.raise_if_pressed();
    check(result);
  }

  bool is_guarded(bool on_gpu) const {
    return group_->watcher->watchdog.is_armed() && aliases_.of(on_gpu) == "nccl";
  }

  WorkPointer run_now(const Launch& launch, Streams::Kind kind, Buffers& buffers,
                      StartReference start) {
    const Communicator communicator = group_->open_communicator();
    if (launch.asynchronous) buffers.retain();
    if (buffers.stream()) return enqueue(communicator, launch, kind, buffers, start);

    ringlet_options_t options = launch.options_for(RINGLET_MEMORY_HOST);
    const uint64_t number = count(kind, buffers.entries);
    if (!launch.asynchronous) {
      CtrlC ctrl_c;
      options.interrupted = &CtrlC::ask;
      options.context = &ctrl_c;
      check_start(start({communicator.get(), &options, nullptr}), buffers, number, ctrl_c);
      buffers.deliver();
      retire(buffers.entries, true);
      return nullptr;
    }
    auto call = std::make_shared<Call>(std::move(buffers), number, launch.standing);
    check_start(start({communicator.get(), &options, call->request_slot()}), call->buffers(),
                number);
    group_->add(call);
    auto work = c10::make_intrusive<Work>(rank_, launch.kind, group_, call, launch.status);
    if (is_guarded(false)) group_->watcher->watch(call);
    return work;
  }

  // The program waits through events, which a CUDA graph can capture. A request is taken only to
  // tell the watchdog or the recorder how the call ended.
  WorkPointer enqueue(const Communicator& communicator, const Launch& launch, Streams::Kind kind,
                      const Buffers& buffers, StartReference start) {
    const c10::Stream caller = *buffers.stream();
    const c10::DeviceGuard device_guard(caller.device());
    const c10::Stream side = group_->streams.side(caller.device(), kind);
    const c10::Stream stream = launch.asynchronous ? side : caller;
    const bool captured = is_capturing(caller);
    if (stream != caller) Mark(caller).hold_back(stream);

    const c10::StreamGuard stream_guard(stream);
    ringlet_options_t options = launch.options_for(RINGLET_MEMORY_CUDA);
    options.stream = stream.native_handle();
    const uint64_t number = count(kind, buffers.entries);
    std::shared_ptr<Call> call;
    if (!captured && (is_guarded(true) || Recorder::instance().is_detailed())) {
      Buffers none;
      none.entries = buffers.entries;
      call = std::make_shared<Call>(std::move(none), number);
    }
    ringlet_request_t* const request = call ? call->request_slot() : nullptr;
    check_start(start({communicator.get(), &options, request}), buffers, number);
    follow(call, buffers.entries);
    if (captured) group_->watcher->watch_replays(communicator);
    buffers.deliver();
    SharedMark end = std::make_shared<Mark>(stream);
    group_->streams.note(kind, captured ? nullptr : end);
    if (!launch.asynchronous) return nullptr;

    CudaWork::Queued queued{caller,      side, std::move(end), number, blocks_in_wait_ && !captured,
                            std::nullopt};
    if (launch.status) queued.source = launch.status->source;
    return c10::make_intrusive<CudaWork>(rank_, launch.kind, group_, std::move(queued), buffers);
  }

  // A call that could not be launched has its error in its request, if it took one.
  void follow(const std::shared_ptr<Call>& call, const Entries& entries) {
    if (!call) return retire(entries, false);
    if (!call->finish(0)) return group_->watcher->watch(call);
    if (const std::exception_ptr error = group_->collected(call->error()))
      std::rethrow_exception(error);
  }

  std::shared_ptr<Group> group_;
  int rank_;
  const Aliases aliases_;
  const bool blocks_in_wait_ = aliases_.blocks_in_wait();
  std::atomic<uint64_t> messages_ = 0;
  // Spares most programs the mutex. A thread asks only about its own batch, so it needs no order.
  std::atomic<bool> has_batched_ = false;
  std::mutex mutex_;  // for the map; a batch belongs to its thread
  Batches batches_;
};

}  // namespace ringlet::pytorch
