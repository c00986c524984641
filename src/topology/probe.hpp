// Probes this machine with hwloc. No probe changes a thread's binding.
#pragma once

#include <vector>

#include "topology/machine.hpp"

namespace ringlet::core {

// This machine without its devices, which is much quicker to find. It is probed once per process,
// and has no parts if that failed.
const Machine& local_processors();

// The cores that the calling thread may run on; never none.
inline std::vector<Processors> allowed_cores() {
  return local_processors().cores_within(allowed_processors());
}

// This machine with its PCIe tree, found without calling any GPU's driver. It too is probed once
// per process, and has no parts if that failed.
const Machine& local_devices();

// Corrected by the file that NCCL_TOPO_FILE names, if any. The variable is often set for a whole
// image, so a file that cannot be used gets one warning and is ignored.
Machine with_vendor_file(const Machine& machine);

// This machine with its PCIe tree, GPUs and NICs, and with what NVML and NCCL_TOPO_FILE add.
Machine probe_machine();

}  // namespace ringlet::core
