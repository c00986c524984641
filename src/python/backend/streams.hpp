// A group's use of CUDA streams, through PyTorch's device-generic API, so that the backend needs no
// CUDA header and is the same for every build of PyTorch.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "errors.hpp"
#include "interrupts.hpp"
#include "ringlet/detail/cuda_driver.hpp"

namespace ringlet::pytorch {

inline c10::impl::VirtualGuardImpl cuda() { return {c10::kCUDA}; }

// PyTorch 2.11 has no device-generic way to ask, so this asks the driver that it has loaded.
inline bool is_capturing(const c10::Stream& stream) {
  const auto handle = static_cast<driver::Stream>(stream.native_handle());
  if (handle == nullptr) return false;  // the legacy default stream cannot be captured
  int status = 0;
  const int result = driver::get_capture_info(handle, &status, nullptr, nullptr, nullptr, nullptr);
  if (result != 0) fail(driver::describe(result, "use the stream"));
  return status != 0;
}

// A point in a stream. Each use of the event is under a device guard: without one, PyTorch would
// make a context on the thread's current GPU.
class Mark {
 public:
  explicit Mark(const c10::Stream& stream) : device_(stream.device()) {
    const c10::DeviceGuard guard(device_);
    event_.emplace(c10::kCUDA).record(stream);
  }
  Mark(const Mark&) = delete;
  Mark& operator=(const Mark&) = delete;
  ~Mark() {
    try {
      const c10::DeviceGuard guard(device_);
      event_.reset();
    } catch (const std::exception&) {
      // CUDA is shutting down, or this is a forked child.
    }
  }

  void hold_back(const c10::Stream& stream) const {
    const c10::DeviceGuard guard(device_);
    event_->block(stream);
  }

  // Polls, since a wait in the driver could not be given a deadline.
  bool reached_by(Deadline deadline) const {
    const c10::DeviceGuard guard(device_);
    for (std::chrono::microseconds nap(1); !event_->query();) {
      if (std::chrono::steady_clock::now() >= deadline) return false;
      std::this_thread::sleep_for(nap);
      nap = std::min(nap + std::chrono::microseconds(5), std::chrono::microseconds(1000));
    }
    return true;
  }
  bool reached() const { return reached_by(Deadline::min()); }
  // As reached_by, but Ctrl-C interrupts it.
  bool await(Deadline deadline) const {
    return wait_until(deadline, [this](double seconds) {
      return reached_by(after(std::chrono::milliseconds(static_cast<int>(seconds * 1000))));
    });
  }

 private:
  const c10::Device device_;
  std::optional<c10::Event> event_;
};

using SharedMark = std::shared_ptr<const Mark>;

// Ringlet runs a communicator's collectives in order, whatever their streams, and likewise its
// messages to or from one peer. So the latest call of each kind stands for all before it, and for
// the copies that follow them on its stream.
class Streams {
 public:
  // kAside is an asynchronous collective, and kMixed a batch of collectives and messages.
  using Kind = int;
  static constexpr Kind kInLine = -1;
  static constexpr Kind kAside = -2;
  static constexpr Kind kMixed = -3;
  static Kind messages(int peer, bool sending) { return 2 * peer + (sending ? 1 : 0); }

  // The stream for asynchronous calls. Each kind of message has its own, so that one that waits
  // holds up no other. The group keeps to a GPU once a call has been queued there.
  c10::Stream side(c10::Device device, Kind kind = kAside) {
    const std::lock_guard lock(mutex_);
    if (device_ != device) {
      if (used_) {
        fail("got a tensor on " + device.str() + ", but this rank of the group uses " +
             device_->str());
      }
      sides_.clear();
      device_ = device;
    }
    const Kind key = kind < 0 ? kAside : kind;
    if (!sides_.contains(key))
      sides_.emplace(key, cuda().getStreamFromGlobalPool(device, /*isHighPriority=*/true));
    return sides_.at(key);
  }

  // `end` is null for a captured call, which the host can never wait for.
  void note(Kind kind, SharedMark end) {
    const std::lock_guard lock(mutex_);
    used_ = true;
    if (end) latest_[kind].swap(end);
  }

  // Waits for the collectives and for the current stream, where graphs are replayed. Messages are
  // left out, since their other halves may come after the barrier.
  bool await_for_barrier(Deadline deadline) {
    std::unique_lock lock(mutex_);
    if (!used_) return true;
    const c10::Stream current = cuda().getStream(*device_);
    std::vector<SharedMark> marks{latest_[kInLine], latest_[kAside]};
    lock.unlock();
    if (is_capturing(current)) fail("a barrier cannot be captured in a CUDA graph");
    marks.push_back(std::make_shared<Mark>(current));
    return std::ranges::all_of(
        marks, [&](const SharedMark& mark) { return !mark || mark->await(deadline); });
  }

  // Waits for all calls, and forgets them.
  bool drain(Deadline deadline) noexcept {
    try {
      std::map<Kind, SharedMark> marks;
      if (const std::lock_guard lock(mutex_); used_) marks.swap(latest_);
      return std::ranges::all_of(marks, [&](const auto& latest) {
        return !latest.second || latest.second->reached_by(deadline);
      });
    } catch (const std::exception&) {
      return false;  // CUDA has failed
    }
  }

 private:
  std::mutex mutex_;
  std::optional<c10::Device> device_;
  bool used_ = false;
  std::map<Kind, c10::Stream> sides_;
  std::map<Kind, SharedMark> latest_;
};

}  // namespace ringlet::pytorch
