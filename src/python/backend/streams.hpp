// A group's use of CUDA streams, through PyTorch's device-generic API, so that the backend needs no
// CUDA header and is the same for every build of PyTorch.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "errors.hpp"
#include "ringlet/detail/cuda_driver.hpp"

namespace ringlet::pytorch {

using Deadline = std::chrono::steady_clock::time_point;

inline Deadline after(std::chrono::milliseconds time) {
  constexpr std::chrono::milliseconds kYear = std::chrono::hours(24 * 365);  // more may overflow
  return std::chrono::steady_clock::now() + std::min(time, kYear);
}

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

 private:
  const c10::Device device_;
  std::optional<c10::Event> event_;
};

using SharedMark = std::shared_ptr<const Mark>;

// Ringlet runs a communicator's kernels in order, whatever their streams. So the latest call of
// each kind stands for all before it, and for the copies that follow them on its stream.
class Streams {
 public:
  enum Kind { kInLine, kAside, kMessages };

  // The stream for asynchronous calls. The group keeps to a GPU once a call has been queued there.
  c10::Stream side(c10::Device device) {
    const std::lock_guard lock(mutex_);
    if (side_ && side_->device() == device) return *side_;
    if (used_) {
      fail("got a tensor on " + device.str() + ", but this rank of the group uses " +
           side_->device().str());
    }
    return side_.emplace(cuda().getStreamFromGlobalPool(device, /*isHighPriority=*/true));
  }

  // `end` is null for a captured call, which the host can never wait for.
  void note(Kind kind, SharedMark end) {
    const std::lock_guard lock(mutex_);
    used_ = true;
    if (end) latest_[kind].swap(end);
  }

  // Waits for the collectives and for the current stream, where graphs are replayed. Messages are
  // left out, since their other halves may come after the barrier.
  bool await_for_barrier(Deadline deadline) const {
    std::unique_lock lock(mutex_);
    if (!used_) return true;
    const c10::Stream current = cuda().getStream(side_->device());
    Marks marks = latest_;
    lock.unlock();
    if (is_capturing(current)) fail("a barrier cannot be captured in a CUDA graph");
    marks[kMessages] = std::make_shared<Mark>(current);
    return all_reached(marks, deadline);
  }

  // Waits for all calls, and forgets them.
  bool drain(Deadline deadline) noexcept {
    try {
      Marks marks;
      if (const std::lock_guard lock(mutex_); used_) marks.swap(latest_);
      return all_reached(marks, deadline);
    } catch (const std::exception&) {
      return false;  // CUDA has failed
    }
  }

 private:
  using Marks = std::array<SharedMark, 3>;

  static bool all_reached(const Marks& marks, Deadline deadline) {
    return std::ranges::all_of(
        marks, [&](const SharedMark& mark) { return !mark || mark->reached_by(deadline); });
  }

  mutable std::mutex mutex_;
  std::optional<c10::Stream> side_;
  bool used_ = false;
  Marks latest_;
};

}  // namespace ringlet::pytorch
