// Plans whose steps are in device memory, and the choice among them.
#pragma once

#include "base/device.hpp"
#include "runtime/common/plans.hpp"
#include "runtime/gpu/gpu_fabric.hpp"
#include "topology/placement.hpp"

namespace ringlet::core {

struct DevicePlan {
  const Algorithm* algorithm = nullptr;  // null for a message
  Schedule schedule;
  DeviceMemoryPtr steps;
  WorkItem work_item{};  // as much as does not depend on the call
  std::vector<int> peers;
  bool needs_scratch = false;
  int most_blocks = 0;
  int multiprocessors = 0;   // that the rank has to itself
  std::optional<Form> form;  // if it has straight-line kernels
};

class DevicePlans {
 public:
  DevicePlans(Device& device, int rank, std::size_t piece_bytes)
      : device_(device), rank_(rank), piece_bytes_(piece_bytes) {}

  // What the other ranks must know of this one's GPU, before any collective.
  std::string gpu_info() const;
  // Takes all ranks' GPU infos. Gives the ranks that are on this GPU.
  std::vector<int> agree(const std::vector<std::string>& gpu_infos, const Layout& layout,
                         const Settings& settings, const LinkCost& network);
  // For collectives; 0 until agreed.
  int blocks() const { return blocks_; }

  // Null until it is made.
  const DevicePlan* find(const Call& call);
  const DevicePlan& make(const Call& call);

 private:
  const DevicePlan& upload(DevicePlan& plan, Schedule schedule);

  Device& device_;
  int rank_;
  std::size_t piece_bytes_;
  int blocks_ = 0;
  int multiprocessors_ = 0;
  int ranks_ = 0;
  std::optional<Plans> chooser_;
  std::map<const Plan*, DevicePlan> collectives_;
  std::map<std::pair<Collective, int>, DevicePlan> messages_;
};

}  // namespace ringlet::core
