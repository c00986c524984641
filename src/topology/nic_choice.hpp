// Which NIC a rank uses. `ringlet plan`, verbs and TCP all ask here.
//
// GPUs that are equally near the same NICs deal them out by their places in the PCIe tree. A GPU's
// NIC therefore does not depend on the communicator, and groups of one GPU a host share none that
// the whole job would not.
#pragma once

#include <span>
#include <string>

#include "topology/nearness.hpp"
#include "topology/nic_order.hpp"

namespace ringlet::core {

struct NicUser {
  const Part* gpu = nullptr;  // if the data is on one
  // For data in host memory: where the rank runs, and its place among its host's ranks.
  DevicePath path = {};
  int turn = 0;
};

// A null candidate is a device that the machine does not list. A rank's lanes take its own NICs in
// turn.
NicOrder order_nics(const Machine& machine, const NicUser& user,
                    std::span<const Part* const> candidates, int lane);

// A rank of this machine.
struct LocalNicUser {
  std::string gpu_bus_id;  // empty for host memory
  Processors processors;
  int turn = 0;
};

// The same for this machine's devices with those names, as NCCL_TOPO_FILE corrects it.
NicOrder order_local_nics(const LocalNicUser& user, const std::vector<std::string>& names,
                          int lane);

}  // namespace ringlet::core
