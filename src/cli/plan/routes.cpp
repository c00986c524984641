// The ways that data takes: through a host, around the rings, and up the trees.
#include <fmt/core.h>

#include <algorithm>

#include "cli/plan/report.hpp"
#include "topology/nic_choice.hpp"

namespace ringlet::cli {
namespace {

bool has_rails(const Report& report, const core::Algorithm& algorithm) {
  return report.fabric.hosts() > 1 && report.fabric.per_host > 1 &&
         algorithm.serves(report.request.collective);
}

std::vector<int> leaders_of(const core::Fabric& fabric, int rail) {
  std::vector<int> leaders;
  leaders.reserve(fabric.host_starts.size());
  for (const int start : fabric.host_starts) leaders.push_back(fabric.order[start + rail]);
  return leaders;
}

const char* link_between(const Seat& one, const Seat& other) {
  if (one.gpu != nullptr && one.gpu == other.gpu) return "same GPU";
  if (core::share_nvlink(one.site, other.site)) return "NVLink";
  const auto differ = [&](int level) {
    const auto [low, high] = std::minmax(one.site.path[level], other.site.path[level]);
    return low != 0 && low != high;
  };
  if (differ(0)) return "across packages";
  if (differ(1)) return "across NUMA nodes";
  return one.gpu != nullptr ? "PCIe" : "memory";
}

// A tree for each lane, read from the schedules of `ranks`: a rank's parent is the first peer that
// gets a result which the rank does not keep. On a rail, only peers on other hosts count.
void add_trees(const Report& report, const core::Algorithm& algorithm, core::Collective collective,
               const std::vector<int>& ranks, int rail, std::vector<Tree>& trees) {
  const std::size_t first = trees.size();
  for (const int rank : ranks) {
    const core::Schedule schedule = algorithm.build(report.fabric.shape(collective, rank, 0));
    const auto goes_up = [&](const core::Step& step) {
      const core::Port to = step.outputs[0];
      return to.store == core::Store::peer &&
             (rail < 0 || report.cluster.host_of(to.peer) != report.cluster.host_of(rank));
    };
    trees.resize(first + schedule.lanes.size());
    for (std::size_t lane = 0; lane < schedule.lanes.size(); ++lane) {
      Tree& tree = trees[first + lane];
      const auto up = std::ranges::find_if(schedule.lanes[lane], goes_up);
      if (up != schedule.lanes[lane].end()) {
        tree.edges.emplace_back(up->outputs[0].peer, rank);
        continue;
      }
      tree.name = fmt::format("{}tree {}", rail < 0 ? "" : fmt::format("rail {} ", rail), lane);
      tree.rail = rail;
      tree.root = rank;
    }
  }
}

}  // namespace

std::vector<Stop> stops_of(const Report& report) {
  const Cluster& cluster = report.cluster;
  const bool railed = cluster.hosts > 1 && cluster.per_host() > 1;
  const std::vector<const core::Part*> nics = cluster.machine.all(core::PartKind::nic);
  std::vector<Stop> stops;
  for (int at = 0; at < cluster.per_host(); ++at) {
    const int rank = report.fabric.order[at];
    const Seat& seat = cluster.seat_of(rank);
    const Seat& next = cluster.seat_of(report.fabric.order[(at + 1) % cluster.per_host()]);
    Stop stop{.rank = rank,
              .gpu = seat.gpu,
              .package = static_cast<int>(seat.site.path[0]) - 1,
              .numa_node = static_cast<int>(seat.site.path[1]) - 1,
              .link = &seat == &next ? "none" : link_between(seat, next),
              .rail = railed && at < report.fabric.rails ? at : -1};
    const core::NicUser user{seat.gpu, seat.site.path, rank % cluster.per_host()};
    if (!nics.empty()) stop.nic = nics[core::order_nics(cluster.machine, user, nics, 0).indices[0]];
    stops.push_back(stop);
  }
  return stops;
}

std::vector<Ring> rings_of(const Report& report) {
  std::vector<Ring> rings{{.name = "ring", .ranks = report.fabric.order}};
  if (!has_rails(report, core::hierarchical_ring_algorithm)) return rings;
  for (int rail = 0; rail < report.fabric.rails; ++rail) {
    rings.push_back({fmt::format("rail {} ring", rail), rail, leaders_of(report.fabric, rail)});
  }
  return rings;
}

std::vector<Tree> trees_of(const Report& report) {
  using core::Collective;
  const core::Fabric& fabric = report.fabric;
  std::vector<Tree> trees;
  if (core::double_tree_algorithm.serves(report.request.collective)) {
    add_trees(report, core::double_tree_algorithm, Collective::all_reduce, fabric.order, -1, trees);
  }
  // All the collectives with a root use one tree, which reduce climbs.
  if (core::binomial_tree_algorithm.serves(report.request.collective)) {
    add_trees(report, core::binomial_tree_algorithm, Collective::reduce, fabric.order, -1, trees);
  }
  if (!has_rails(report, core::hierarchical_tree_algorithm)) return trees;
  for (int rail = 0; rail < fabric.rails; ++rail) {
    add_trees(report, core::hierarchical_tree_algorithm, Collective::all_reduce,
              leaders_of(fabric, rail), rail, trees);
  }
  return trees;
}

}  // namespace ringlet::cli
