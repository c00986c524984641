// Brings what a rank's kernels count into its Counters, and what they record into its trace.
//
// Kernels count in device memory, since a store to the host's would lengthen every small call. A
// thread copies the counters out while kernels may be running. The control thread cannot do that,
// because a call of the driver may block.
#pragma once

#include <condition_variable>
#include <thread>

#include "runtime/gpu/gpu_trace.hpp"

namespace ringlet::core {

class GpuMeter {
 public:
  GpuMeter(const Services& services, Device& device, bool kernels_end_in_order);
  ~GpuMeter() { stop(); }

  // Null without RINGLET_TRACE, and after `stop`.
  GpuTrace* trace() { return trace_ ? &*trace_ : nullptr; }
  // Before each launch, by one thread at a time.
  void describe(std::span<const Call* const> calls, Monitoring& monitoring);
  // Nothing tells the host of a replay, so the thread goes on copying from now on.
  void note_capture() { has_captured_ = true; }
  // From any thread. Takes in all that has been counted so far, if the GPU answers in a second.
  void update();
  // Once none of its kernels runs. Takes in the rest, as `update` does.
  void stop();

 private:
  void run();
  void take_in(Deadline deadline);
  bool finish_copy(Deadline deadline);
  void count(const DeviceCounters& counters, std::span<const std::uint64_t> waits);

  Services services_;
  Device& device_;
  const bool kernels_end_in_order_;
  const std::size_t bytes_;
  DeviceMemoryPtr memory_;
  std::shared_ptr<PinnedPool::PinnedBuffer> copy_;
  // These tell whether a kernel may be running.
  std::atomic<std::uint64_t> launched_calls_{0};
  std::atomic<bool> has_captured_{false};
  std::atomic<std::uint64_t> calls_up_to_last_receive_{0};

  std::mutex mutex_;  // for all that follows
  std::condition_variable stopping_;
  bool is_stopped_ = false;
  bool is_running_ = false;  // some launch had yet to be counted at the last look
  std::optional<GpuTrace> trace_;
  std::shared_ptr<DeviceEvent> copied_;
  // What the Counters have been given. Times are in nanoseconds.
  DeviceCounters counted_{};
  std::vector<std::uint64_t> waits_;
  std::uint64_t waited_ = 0;
  std::uint64_t ended_calls_ = 0;  // the first so many that were launched have ended
  std::uint64_t in_calls_ = 0;
  std::uint64_t in_running_kernel_ = 0;  // at least
  std::thread thread_;
};

}  // namespace ringlet::core
