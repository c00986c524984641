// The cost model: latency, plus bytes over bandwidth, with a host's link shared by its ranks.
#pragma once

#include "schedule/algorithm.hpp"

namespace ringlet::core {

struct LinkCost {
  double latency = 0;    // seconds
  double bandwidth = 1;  // bytes per second
};

// Fitted to the sizes at which one_shot and direct cross, at 2, 4 and 8 ranks.
inline constexpr double shared_memory_cached_speedup = 3;

// What the job runs on. It is agreed at set-up, so that all ranks choose the same plan.
struct Fabric {
  std::vector<int> order{0};
  std::vector<int> host_starts{0};  // where in `order` each host's ranks begin
  int per_host = 1;                 // ranks on the fullest host
  int rails = 1;
  double crowding = 1;  // ranks per processor on the most crowded host
  LinkCost within_host;
  LinkCost between_hosts;
  std::size_t piece_bytes = 0;
  // The share of within_host's bandwidth that is left if a rank sends to more than its neighbours
  // in `order`, as where only some GPUs have an NVLink between them.
  double scattered_share = 1;
  double reduce_bandwidth = 16e9;
  // The factor on within_host's bandwidth and reduce_bandwidth for a call that fits a core's cache.
  double cached_speedup = 1;
  // The share of a link's latency during which the rank itself is busy. It is paid for every frame,
  // whereas the rest is paid once for each hop.
  double busy_share = 0.4;
  // What each of Work's `serial_steps` costs, except in the collectives whose bits are in
  // `straight`: those have kernels that serve all peers in one step.
  double step_seconds = 0;
  unsigned straight = 0;
  double link_seconds = 0;  // what it takes a rank to make one link

  // `host_of` is by rank, and `ordered` has each host's ranks side by side.
  static Fabric of(std::vector<int> ordered, std::span<const int> host_of);
  int hosts() const { return static_cast<int>(host_starts.size()); }
  Load load(Collective collective, double bytes) const;
  Shape shape(Collective collective, int rank, int root) const {
    return {collective, rank, root, order, host_starts};
  }
};

double predict_seconds(const Algorithm& algorithm, const Fabric& fabric, Collective collective,
                       double bytes, double wire_share = 1);

}  // namespace ringlet::core
