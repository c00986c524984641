#include "topology/nearness.hpp"

#include <algorithm>

#include "topology/bus_id.hpp"

namespace ringlet::core {

// Bridges go by bus id and not by index, which depends on the devices that a rank can see.
DevicePath path_of(const Machine& machine, const Part& part) {
  std::vector<std::uint32_t> upward;
  int numa_id = -1;
  for (const Part* below = &part; below->parent >= 0; below = &machine.parts[below->parent]) {
    const Part& parent = machine.parts[below->parent];
    if (parent.kind == PartKind::bridge) upward.push_back(pack_bus_id(parent.bus_id));
    if (parent.kind != PartKind::host_bridge) continue;
    // A host bridge has no bus id, but is the only one with its domain and bus.
    upward.push_back(pack_bus_id(below->bus_id) >> 8 << 8);
    numa_id = parent.numa_id;
  }
  for (std::uint32_t& entry : upward) ++entry;  // 0 is for unknown
  const auto enclosing = [&](PartKind kind) {
    const Part* found = machine.enclosing(kind, part.processors);
    return found == nullptr ? 0 : found->index + 1;
  };
  upward.push_back(numa_id >= 0 ? numa_id + 1 : enclosing(PartKind::numa_node));
  upward.push_back(enclosing(PartKind::package));
  DevicePath path = {};
  std::copy_n(upward.rbegin(), std::min(upward.size(), path.size()), path.begin());
  return path;
}

int shared_depth(const DevicePath& one, const DevicePath& other) {
  const auto* fork = std::ranges::mismatch(one, other).in1;
  // The zeros that end two equal paths are not parts that they share.
  return static_cast<int>(
      std::count_if(one.begin(), fork, [](std::uint32_t part) { return part != 0; }));
}

}  // namespace ringlet::core
