#include <algorithm>
#include <exception>
#include <type_traits>
#include <utility>

#include "topology/bus_id.hpp"
#include "topology/gpu_layout.hpp"
#include "topology/nic_choice.hpp"
#include "topology/nvml.hpp"
#include "topology/probe.hpp"

namespace ringlet::core {
namespace {

static_assert(std::has_unique_object_representations_v<GpuSite>);

void add_nvlinks(const Machine& machine, const Part& gpu, GpuSite& site) {
  std::vector<GpuSite::Peer> peers;
  for (const GpuLink& link : machine.gpu_links) {
    const Part& first = machine.parts[link.first];
    const Part& second = machine.parts[link.second];
    if (&first != &gpu && &second != &gpu) continue;
    const Part& end = &first == &gpu ? second : first;
    const auto bandwidth = static_cast<std::uint64_t>(link.speed);
    if (end.kind == PartKind::gpu_switch) site.switch_bandwidth += bandwidth;
    if (end.kind == PartKind::gpu) peers.push_back({pack_bus_id(end.bus_id), bandwidth});
  }
  // Fastest first, because the site has room for only some peers.
  std::sort(peers.begin(), peers.end(), [](const auto& left, const auto& right) {
    return std::pair(right.bandwidth, left.address) < std::pair(left.bandwidth, right.address);
  });
  std::copy_n(peers.begin(), std::min(peers.size(), site.peers.size()), site.peers.begin());
}

}  // namespace

GpuSite site_on(const Machine& machine, const std::string& bus_id) {
  GpuSite site{.address = pack_bus_id(bus_id)};
  if (site.address == 0) return site;
  for (const Part* gpu : machine.all(PartKind::gpu)) {
    if (pack_bus_id(gpu->bus_id) != site.address) continue;
    site.pcie_bandwidth = static_cast<std::uint64_t>(gpu->link_speed);
    site.path = path_of(machine, *gpu);
    if (const std::vector<const Part*> nics = machine.all(PartKind::nic); !nics.empty()) {
      const Part& nic = *nics[order_nics(machine, {.gpu = gpu}, nics, 0).indices[0]];
      site.nic_nearness = shared_depth(site.path, path_of(machine, nic));
    }
    add_nvlinks(machine, *gpu, site);
    break;
  }
  return site;
}

GpuSite probe_gpu(const std::string& bus_id) {
  const std::uint64_t address = pack_bus_id(bus_id);
  if (address == 0) return {};
  try {
    Machine machine = local_devices();
    add_gpus(machine, ask_nvml(address));
    return site_on(with_vendor_file(machine), bus_id);
  } catch (const std::exception&) {
    return {.address = address};
  }
}

}  // namespace ringlet::core
