#include "schedule/cost.hpp"

#include <algorithm>

namespace ringlet::core {
namespace {

// A hop to a rank that has no processor waits for the scheduler.
constexpr double switch_seconds = 2.5e-6;
// On crowded cores, neighbours in the order mostly share a processor and its cache. Copying to and
// from other ranks costs this much more.
constexpr double stranger_cost = 1.4;
// Each further peer at once costs this share of a network link, in collisions.
constexpr double collision_share = 0.02;
constexpr double cached_bytes = 32 << 10;
// A rank soon has this many links anyway. The making of further ones is spread over so many calls.
constexpr double free_links = 16;
constexpr double calls_per_link = 100;

}  // namespace

Fabric Fabric::of(std::vector<int> ordered, std::span<const int> host_of) {
  Fabric fabric{.order = std::move(ordered), .rails = max_rails};
  const int ranks = static_cast<int>(fabric.order.size());
  for (int end = 1; end <= ranks; ++end) {
    if (end < ranks && host_of[fabric.order[end]] == host_of[fabric.order[end - 1]]) continue;
    fabric.per_host = std::max(fabric.per_host, end - fabric.host_starts.back());
    fabric.rails = std::min(fabric.rails, end - fabric.host_starts.back());
    if (end < ranks) fabric.host_starts.push_back(end);
  }
  return fabric;
}

Load Fabric::load(Collective collective, double bytes) const {
  return {scheduled_as(collective),         static_cast<double>(order.size()),
          static_cast<double>(per_host),    bytes,
          static_cast<double>(piece_bytes), static_cast<double>(hosts()),
          static_cast<double>(rails)};
}

double predict_seconds(const Algorithm& algorithm, const Fabric& fabric, Collective collective,
                       double bytes, double wire_share) {
  if (fabric.order.size() == 1) return 0;
  Load load = fabric.load(collective, bytes);
  load.wire_share = wire_share;
  const Work work = algorithm.work(load);
  const bool networked = fabric.hosts() > 1;
  const double latency = (networked ? fabric.between_hosts : fabric.within_host).latency;
  const double crowding = std::max(1.0, fabric.crowding);

  const double waiting = work.hops * ((1 - fabric.busy_share) * latency +
                                      (crowding > 1 ? crowding * switch_seconds : 0));
  const double sharing = 1 + (crowding - 1) * work.others;
  const double busy = sharing *
                      (work.frames * latency + work.local_frames * fabric.within_host.latency) *
                      fabric.busy_share;
  const double distance = crowding > 1 && work.scattered && !work.fused ? stranger_cost : 1;
  const double speedup = bytes <= cached_bytes ? fabric.cached_speedup : 1;
  // While the network carries one piece, the host works on another.
  const double within =
      sharing * distance / speedup *
      (work.reduced / fabric.reduce_bandwidth +
       work.sent / fabric.within_host.bandwidth / (work.scattered ? fabric.scattered_share : 1));
  const double between = networked ? work.crossing * (1 + collision_share * (work.fan - 1)) /
                                         fabric.between_hosts.bandwidth
                                   : 0;
  const bool straight = (fabric.straight & collective_bits({collective})) != 0;
  const double stepping = straight ? 0 : work.serial_steps * fabric.step_seconds;
  const double linking =
      sharing * std::max(0.0, work.fan - free_links) * fabric.link_seconds / calls_per_link;
  return waiting + busy + stepping + linking + std::max(within, between);
}

}  // namespace ringlet::core
