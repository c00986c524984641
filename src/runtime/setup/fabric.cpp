#include "runtime/setup/fabric.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/text.hpp"
#include "topology/cycle.hpp"

namespace ringlet::core {
namespace {

// A handshake, a test and the first page faults, for each end.
constexpr double link_making_seconds = 300e-6;
// A host's processors hardly push more through TCP, whatever its NICs could carry.
constexpr double most_tcp_bandwidth = 12e9;
// Links whose speeds differ by less than this factor are equally good for a ring.
constexpr double grade_factor = 3;

}  // namespace

Layout layout_of(const Roster& roster) {
  std::vector<Placement> placements;
  placements.reserve(roster.peers.size());
  for (const PeerInfo& info : roster.peers) placements.push_back(info.placement);
  return lay_out(placements);
}

Fabric fabric_of(const Layout& layout, const std::vector<const Transport*>& transports,
                 const Settings& settings, const std::optional<Tuning>& tuning) {
  Fabric fabric = Fabric::of(layout.order, layout.host_of);
  fabric.crowding = *std::max_element(layout.crowding.begin(), layout.crowding.end());
  const auto slowest = std::find_if(
      transports.begin(), transports.end(),
      [&](const Transport* transport) { return layout.hosts == 1 || !transport->local; });
  if (slowest == transports.end()) {
    refuse("RINGLET_TRANSPORTS is {}, which cannot join this job's {} hosts; add tcp",
           quote(join(settings.transports, ",")), layout.hosts);
  }
  fabric.within_host = {transports[0]->latency, transports[0]->bandwidth};
  fabric.between_hosts = {(*slowest)->latency, (*slowest)->bandwidth};
  if (transports[0]->local) fabric.cached_speedup = shared_memory_cached_speedup;
  fabric.link_seconds = link_making_seconds;
  fabric.piece_bytes =
      settings.piece_bytes != 0 ? settings.piece_bytes : default_piece_bytes(fabric);
  if (tuning) tuning->apply(fabric, transports[0]->name, (*slowest)->name);
  return fabric;
}

std::optional<double> bandwidth_of_nics(const Roster& roster) {
  const int megabits = std::ranges::min(roster.peers, {}, &PeerInfo::megabits).megabits;
  if (megabits == 0) return std::nullopt;
  return std::min(megabits * 1e6 / 8, most_tcp_bandwidth);
}

NetworkFinding interpret_speeds(std::span<const std::uint64_t> speeds, int rows, double expected) {
  const auto speed = [&](int one, int other) {
    const std::uint64_t least = std::min(speeds[one * rows + other], speeds[other * rows + one]);
    return std::clamp(static_cast<double>(least), 1.0, expected);
  };
  NetworkFinding finding{expected};
  double slowest = speed(0, 0);
  double fastest = 0;
  for (int one = 0; one < rows; ++one) {
    for (int other = 0; other < one; ++other) {
      slowest = std::min(slowest, speed(one, other));
      fastest = std::max(fastest, speed(one, other));
    }
  }
  if (slowest < expected / 2) finding.bandwidth = std::exp2(std::round(std::log2(slowest)));
  // Three hosts have only one ring.
  if (rows < 4 || fastest < grade_factor * slowest) return finding;
  const auto steps_down = [&](double to) {
    return static_cast<int>(std::log(fastest / to) / std::log(grade_factor));
  };
  std::vector<int> grades(speeds.size());
  for (int at = 0; at < rows * rows; ++at) {
    if (at / rows != at % rows)
      grades[at] = steps_down(slowest) - steps_down(speed(at / rows, at % rows));
  }
  finding.host_order = strongest_cycle(rows, grades);
  return finding;
}

}  // namespace ringlet::core
