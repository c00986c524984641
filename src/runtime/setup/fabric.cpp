#include "runtime/setup/fabric.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace ringlet::core {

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
  fabric.piece_bytes =
      settings.piece_bytes != 0 ? settings.piece_bytes : default_piece_bytes(fabric);
  if (tuning) tuning->apply(fabric, transports[0]->name, (*slowest)->name);
  return fabric;
}

}  // namespace ringlet::core
