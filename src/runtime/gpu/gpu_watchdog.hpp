// The host's side of DeviceStatus. On the control thread it turns a kernel's fault into the
// communicator's error, and keeps time for kernels that wait. Any failure sets their abort word.
#pragma once

#include "base/launch.hpp"
#include "runtime/common/services.hpp"
#include "transports/cuda_ipc/pinned_pool.hpp"

namespace ringlet::core {

class GpuWatchdog {
 public:
  // It must outlive the control thread.
  GpuWatchdog(const Services& services, PinnedPool& pinned_pool);

  DeviceStatus* status_for_kernels() const {
    return reinterpret_cast<DeviceStatus*>(memory_->device);
  }
  // From any thread. Fails the communicator if a kernel has found a fault. True while that
  // failure is still being worded, which may take the peer's help.
  bool report_fault();

 private:
  struct Stalled {
    std::uint32_t ended = 0;
    Operation operation;
    Deadline next_check = never;
  };

  void report(FaultKind kind);
  void check_blocks();
  void forget(int block);
  void tend(int block, int peer, Deadline now);
  // Whether the block still waits for the peer in that stall, and has been running since this was
  // last asked.
  std::function<bool()> liveness(int block, int peer, std::uint32_t ended) const;

  Services services_;
  std::shared_ptr<PinnedPool::PinnedBuffer> memory_;
  DeviceStatus& status_;
  std::atomic<bool> reported_{false};
  std::map<int, Stalled> stalled_;  // by block
};

}  // namespace ringlet::core
