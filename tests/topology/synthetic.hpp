#pragma once

#include <doctest/doctest.h>

#include "topology/convert.hpp"

namespace ringlet::core {

// From one of hwloc's synthetic descriptions, such as "package:2 numa:1 l3:1 core:8 pu:2".
inline Machine synthetic_machine(const char* description) {
  const Topology topology = new_topology(HWLOC_TYPE_FILTER_KEEP_NONE);
  REQUIRE(hwloc_topology_set_synthetic(topology.get(), description) == 0);
  REQUIRE(hwloc_topology_load(topology.get()) == 0);
  return convert_topology(topology.get());
}

}  // namespace ringlet::core
