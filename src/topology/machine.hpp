// One machine as a graph: a tree of its parts, and the NVLinks that cut across that tree. It is
// plain data; topology/probe.hpp makes it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topology/processors.hpp"

namespace ringlet::core {

enum class PartKind : std::uint8_t {
  machine,
  package,
  group,      // processors that are close for another reason, such as a die
  numa_node,  // a leaf, under the part whose processors are near it
  cache,      // only those that cores share
  core,
  host_bridge,
  bridge,  // a PCIe root port or switch port; only those that lead to one of the next three
  gpu,
  gpu_switch,
  nic,
};

const char* name_of(PartKind kind);

struct Part {
  PartKind kind = PartKind::machine;
  int index = 0;    // among the parts of its kind and level, in the tree's order
  int parent = -1;  // positions in Machine::parts
  std::vector<int> children;
  Processors processors;           // its own or, for memory and devices, the nearest
  std::string model;               // as the hardware or the file gives it: any bytes
  std::uint64_t bytes = 0;         // of a NUMA node or a cache
  int level = 0;                   // of a cache
  std::string bus_id;              // such as "0000:3b:00.0"
  double link_speed = 0;           // bytes a second each way to its parent; 0: unknown
  std::vector<std::string> names;  // the operating system's, such as "eth0" and "mlx5_0"
  int numa_id = -1;  // of a host bridge from a file in NCCL's format, which overrides `processors`
};

struct GpuLink {
  int first = 0;  // positions in Machine::parts
  int second = 0;
  double speed = 0;  // bytes a second each way
  int count = 0;     // the NVLinks that add up to that speed; 0: unknown
};

struct Machine {
  std::vector<Part> parts;  // depth first, from the machine itself
  std::vector<GpuLink> gpu_links;

  // In the tree's order.
  std::vector<const Part*> all(PartKind kind) const;

  // The smallest part of that kind that has all of `processors`, or null. Of caches, only those
  // of the last level count.
  const Part* enclosing(PartKind kind, const Processors& processors) const;

  // The allowed processors of each core that has any, with near cores together. Processors that
  // the machine does not list count as a core each.
  std::vector<Processors> cores_within(const Processors& allowed) const;
};

// Works out the parts' order, children and indices from their parents, and drops the bridges that
// lead to no device.
Machine rebuild_tree(const Machine& machine);

}  // namespace ringlet::core
