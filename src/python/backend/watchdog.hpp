// Ends the process over a failed call that the program never collects, as PyTorch's NCCL backend
// does. Such a program would otherwise go on for ever, computing with undefined outputs.
#pragma once

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <torch/csrc/distributed/c10d/Utils.hpp>

#include "interrupts.hpp"
#include "set_up.hpp"

namespace ringlet::pytorch {

class Watchdog {
 public:
  // Modes 1 and 3 end the process. Mode 2 only aborts the communicator, which a failure does
  // anyway. A blocking wait takes the watchdog's place.
  static bool is_asked_for(const Aliases& aliases) {
    if (!aliases.has("nccl") || aliases.blocks_in_wait()) return false;
    const int mode =
        c10d::getCvarInt({"TORCH_NCCL_ASYNC_ERROR_HANDLING", "NCCL_ASYNC_ERROR_HANDLING"}, 3);
    if (mode < 0 || mode > 3)
      fail(c10::str("TORCH_NCCL_ASYNC_ERROR_HANDLING is ", mode, ", but must be from 0 to 3"));
    return mode == 1 || mode == 3;
  }

  explicit Watchdog(bool armed) : armed_(armed) {}

  bool is_armed() const { return armed_; }

  // The program has been told of the group's failure, or has caused it.
  void disarm() {
    const std::lock_guard lock(mutex_);
    armed_ = false;
  }

  // `error` is null for a call that succeeded.
  void note(const std::exception_ptr& error) {
    const std::lock_guard lock(mutex_);
    remember(error);
  }

  // A graph's replays make no calls, so from now on the communicator itself is asked.
  void note_capture(const Communicator& communicator) {
    const std::lock_guard lock(mutex_);
    captured_ = communicator;
  }

  // Tells whether it needs to be called again. With `last_chance` the program gets no more time.
  bool check(bool last_chance = false) {
    const std::lock_guard lock(mutex_);
    if (!armed_) return false;
    const Communicator captured = captured_.lock();
    if (captured && !last_chance) remember(failure_of(captured));
    if (failure_ && (last_chance || std::chrono::steady_clock::now() > deadline_)) end_process();
    return failure_ || captured;
  }

 private:
  // For a program that is about to wait for the call, or to make its next one.
  static constexpr std::chrono::seconds kGrace{2};

  void remember(const std::exception_ptr& error) {
    if (failure_ || !error) return;
    failure_ = error;
    deadline_ = after(kGrace);
  }

  [[noreturn]] void end_process() const {
    try {
      std::rethrow_exception(failure_);
    } catch (const c10::Error& error) {
      std::fprintf(stderr, "%s\n", error.what_without_backtrace());
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
    }
    std::fputs(
        "Ringlet: the program has not collected this failure, so the process ends. Set "
        "TORCH_NCCL_ASYNC_ERROR_HANDLING=0 to let it go on.\n",
        stderr);
    std::abort();
  }

  std::mutex mutex_;
  std::atomic<bool> armed_;
  std::weak_ptr<ringlet_comm> captured_;
  std::exception_ptr failure_;
  Deadline deadline_;
};

}  // namespace ringlet::pytorch
