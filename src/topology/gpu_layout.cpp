#include "topology/gpu_layout.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>
#include <utility>

#include "topology/cycle.hpp"

namespace ringlet::core {
namespace {

constexpr double default_pcie_bandwidth = 15.75e9;
constexpr double unbounded = std::numeric_limits<double>::infinity();

using Gpus = std::vector<const GpuSite*>;

double pcie_bandwidth(const GpuSite& gpu) {
  return gpu.pcie_bandwidth == 0 ? default_pcie_bandwidth : static_cast<double>(gpu.pcie_bandwidth);
}

double listed_bandwidth(const GpuSite& from, const GpuSite& to) {
  for (const GpuSite::Peer& peer : from.peers) {
    if (peer.bandwidth == 0) break;
    if (peer.address == to.address && to.address != 0) return static_cast<double>(peer.bandwidth);
  }
  return 0;
}

// The ways between two GPUs.
struct Route {
  Route(const GpuSite& one, const GpuSite& other)
      // One GPU's report of the link is enough, because NVML may have failed for the other.
      : direct(std::max(listed_bandwidth(one, other), listed_bandwidth(other, one))),
        switched(static_cast<double>(std::min(one.switch_bandwidth, other.switch_bandwidth))),
        pcie(std::min(pcie_bandwidth(one), pcie_bandwidth(other))) {}

  double nvlink() const { return direct + switched; }

  // A GPU's total bandwidth when it sends to `peers` such peers at once. Each peer has its own
  // direct links, whereas all share the ports to the switches and the PCIe slot.
  double bandwidth(int peers) const { return nvlink() > 0 ? peers * direct + switched : pcie; }

  double direct;
  double switched;
  double pcie;
};

// Greater is stronger.
std::pair<double, int> strength(const GpuSite& one, const GpuSite& other) {
  if (const double nvlink = Route(one, other).nvlink(); nvlink > 0) return {nvlink, 0};
  return {0, shared_depth(one.path, other.path)};
}

std::vector<int> grade_links(const Gpus& gpus) {
  const std::size_t count = gpus.size();
  std::map<std::pair<double, int>, std::vector<std::pair<int, int>>> by_strength;
  for (std::size_t one = 0; one < count; ++one) {
    for (std::size_t other = 0; other < one; ++other) {
      by_strength[strength(*gpus[one], *gpus[other])].emplace_back(one, other);
    }
  }
  std::vector<int> grades(count * count);
  int grade = 0;
  for (const auto& [ignored, pairs] : by_strength) {
    for (const auto& [one, other] : pairs) {
      grades[one * count + other] = grades[other * count + one] = grade;
    }
    ++grade;
  }
  return grades;
}

// The same cycle, from the start and in the direction that GpuLayout::order describes.
std::vector<int> face_network(std::vector<int> cycle, const Gpus& gpus,
                              const std::vector<int>& grades) {
  const auto merit = [&](const std::vector<int>& order) {
    return std::tuple(gpus[order.front()]->nic_nearness,
                      -grades[order.back() * gpus.size() + order.front()],
                      gpus[order.back()]->nic_nearness);
  };
  std::vector<int> best = cycle;
  for (int direction = 0; direction < 2; ++direction) {
    for (std::size_t turn = 0; turn < cycle.size(); ++turn) {
      if (merit(cycle) > merit(best)) best = cycle;
      std::rotate(cycle.begin(), cycle.begin() + 1, cycle.end());
    }
    std::ranges::reverse(cycle);
  }
  return best;
}

// Finds each host's cycle, and keeps the least bandwidths met so far.
class CycleFinder {
 public:
  const std::vector<int>& add_host(const Gpus& gpus) {
    const auto same = [](const GpuSite* one, const GpuSite* other) { return *one == *other; };
    if (std::ranges::equal(gpus, previous_, same)) return cycle_;
    previous_ = gpus;
    // Hosts that are wired alike share a search even if their bus ids differ, as in some clouds.
    const auto [entry, is_new] = cycles_.try_emplace(grade_links(gpus));
    if (is_new) entry->second = strongest_cycle(static_cast<int>(gpus.size()), entry->first);
    cycle_ = face_network(entry->second, gpus, entry->first);
    measure(gpus, cycle_);
    return cycle_;
  }

  double ring_bandwidth() const { return ring_ == unbounded ? slot() : ring_; }
  double pair_bandwidth() const { return pair_ == unbounded ? slot() : pair_; }

 private:
  double slot() const { return slot_ == unbounded ? default_pcie_bandwidth : slot_; }

  void measure(const Gpus& gpus, const std::vector<int>& cycle) {
    const int count = static_cast<int>(gpus.size());
    for (int at = 0; at < count; ++at) {
      const GpuSite& gpu = *gpus[cycle[at]];
      slot_ = std::min(slot_, pcie_bandwidth(gpu));
      for (int before = 0; before < at; ++before) {
        const Route route(gpu, *gpus[cycle[before]]);
        const bool neighbours = at - before == 1 || at - before == count - 1;
        if (neighbours) ring_ = std::min(ring_, route.bandwidth(1));
        pair_ = std::min(pair_, route.bandwidth(count - 1));
      }
    }
  }

  std::map<std::vector<int>, std::vector<int>> cycles_;  // by the grades of the links
  Gpus previous_;
  std::vector<int> cycle_;
  double ring_ = unbounded;
  double pair_ = unbounded;
  double slot_ = unbounded;
};

// A host's ranks, by GPU, in the order of the PCIe tree: the best cycle where there is no NVLink.
// Ranks that could not name their GPUs count as having one each.
std::vector<std::vector<int>> group_by_gpu(std::span<const int> ranks,
                                           std::span<const GpuSite> sites) {
  std::vector<std::vector<int>> groups;
  for (const int rank : ranks) {
    const std::uint64_t address = sites[rank].address;
    const auto group = std::ranges::find_if(groups, [&](const std::vector<int>& sharers) {
      return address != 0 && sites[sharers[0]].address == address;
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(rank);
  }
  std::stable_sort(groups.begin(), groups.end(), [&](const auto& left, const auto& right) {
    const GpuSite& one = sites[left[0]];
    const GpuSite& other = sites[right[0]];
    return std::tie(one.path, one.address) < std::tie(other.path, other.address);
  });
  return groups;
}

}  // namespace

bool share_nvlink(const GpuSite& one, const GpuSite& other) {
  return Route(one, other).nvlink() > 0;
}

GpuLayout lay_out_gpus(const Layout& layout, std::span<const GpuSite> sites) {
  CycleFinder finder;
  std::vector<int> order;
  for (auto first = layout.order.begin(); first != layout.order.end();) {
    const auto end = std::find_if(first, layout.order.end(), [&](int rank) {
      return layout.host_of[rank] != layout.host_of[*first];
    });
    const std::vector<std::vector<int>> groups = group_by_gpu({first, end}, sites);
    Gpus gpus;
    for (const std::vector<int>& sharers : groups) gpus.push_back(&sites[sharers[0]]);
    for (const int gpu : finder.add_host(gpus)) {
      order.insert(order.end(), groups[gpu].begin(), groups[gpu].end());
    }
    first = end;
  }
  return {std::move(order), finder.ring_bandwidth(), finder.pair_bandwidth()};
}

}  // namespace ringlet::core
