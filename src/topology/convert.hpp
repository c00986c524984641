// Turns a loaded hwloc topology into a Machine, keeping only the parts that bear on communication.
#pragma once

#include <hwloc.h>

#include <memory>

#include "topology/machine.hpp"

namespace ringlet::core {

using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

// Not yet loaded. `devices` says which PCI devices it will keep.
Topology new_topology(hwloc_type_filter_e devices);

Machine convert_topology(hwloc_topology_t topology);

}  // namespace ringlet::core
