// Where each rank's GPU is, and the order in which a ring should visit the GPUs. Every bandwidth
// is in bytes a second, one way.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "topology/machine.hpp"
#include "topology/nearness.hpp"
#include "topology/placement.hpp"

namespace ringlet::core {

// What one rank knows of its own GPU, which in a container may be the only one that it sees. A
// plain struct without padding, sent to all ranks. Whatever is unknown or unused is 0.
struct GpuSite {
  struct Peer {
    std::uint64_t address = 0;
    std::uint64_t bandwidth = 0;  // of all the NVLinks to it
    bool operator==(const Peer&) const = default;
  };

  std::uint64_t address = 0;           // its bus id, as topology/bus_id.hpp packs it
  std::uint64_t pcie_bandwidth = 0;    // of its own slot
  std::uint64_t switch_bandwidth = 0;  // of all its NVLinks into switches
  std::uint64_t nic_nearness = 0;      // the depth that its path shares with its nearest NIC's
  DevicePath path = {};
  std::array<Peer, 12> peers = {};  // the GPUs that its NVLinks reach without a switch

  bool operator==(const GpuSite&) const = default;
};

// Of this machine's GPU with a bus id such as "0000:3B:00.0", in either case. Loads NVML if there
// is one, and honours NCCL_TOPO_FILE. Never throws, and may be called from any thread.
GpuSite probe_gpu(const std::string& bus_id);

// Has only the address if the machine lacks that GPU.
GpuSite site_on(const Machine& machine, const std::string& bus_id);

// Directly or through switches.
bool share_nvlink(const GpuSite& one, const GpuSite& other);

// The same on every rank. Where no host has two GPUs, both bandwidths are the slowest PCIe slot's.
// A slot of unknown speed counts as PCIe 3.0 x16.
struct GpuLayout {
  // All ranks, with the hosts in the order of Layout::order. A host's ranks form the cycle whose
  // weakest link is strongest (NVLink first, then nearness in the PCIe tree). It starts with a GPU
  // that is nearest a NIC. Of such starts, it takes the one that leaves the weakest link to join
  // the last to the first, which a ring across hosts skips; and then the one that also ends nearest
  // a NIC. Ranks that share a GPU are side by side.
  std::vector<int> order;
  double ring_bandwidth = 0;  // of the slowest link in any host's cycle
  // The worst-placed GPU's total bandwidth when it sends equally to all the others on its host.
  double pair_bandwidth = 0;
};

// `sites` is by rank.
GpuLayout lay_out_gpus(const Layout& layout, std::span<const GpuSite> sites);

}  // namespace ringlet::core
