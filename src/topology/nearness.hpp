// How near a machine's devices are to each other.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "topology/machine.hpp"

namespace ringlet::core {

// A part's package, NUMA node, host bridge and PCIe bridges, from the top down; 0 where unknown.
using DevicePath = std::array<std::uint32_t, 10>;

// `part` need not be one of the machine's: one with only processors stands for a thread on them.
DevicePath path_of(const Machine& machine, const Part& part);

// How many known entries two paths start with in common. The more, the nearer.
int shared_depth(const DevicePath& one, const DevicePath& other);

}  // namespace ringlet::core
