// Topology files, for `ringlet topo` and `ringlet plan`. The library reads only NCCL_TOPO_FILE.
#pragma once

#include <string>

#include "topology/machine.hpp"

namespace ringlet::core {

// From a file that `lstopo FILE.xml` wrote, or one in NCCL's format. The error for one that cannot
// be used names the cause. hwloc crashes on some damaged files, so it runs in a child process.
Machine read_machine(const std::string& path);

}  // namespace ringlet::core
