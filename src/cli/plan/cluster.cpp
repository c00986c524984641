#include "cli/plan/cluster.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "runtime/gpu/gpu_fabric.hpp"
#include "runtime/setup/fabric.hpp"
#include "transports/shm/shm_link.hpp"
#include "transports/tcp/tcp_link.hpp"

namespace ringlet::cli {
namespace {

// Topology files do not count a GPU's multiprocessors, so a V100's are assumed. The number matters
// only below 64, where kernels get fewer blocks.
constexpr int assumed_multiprocessors = 80;

core::Layout layout_of(const Cluster& cluster) {
  std::vector<core::Placement> placements(cluster.ranks());
  for (int rank = 0; rank < cluster.ranks(); ++rank) {
    placements[rank] = cluster.seat_of(rank).placement;
    placements[rank].host = cluster.host_of(rank);
  }
  return core::lay_out(placements);
}

core::Fabric host_fabric(const Cluster& cluster, const core::Layout& layout,
                         const core::Settings& settings) {
  core::Transport network = core::tcp_transport;
  if (cluster.link_speed != 0 && cluster.hosts > 1) network.bandwidth = cluster.link_speed;
  std::vector<const core::Transport*> transports{&core::shm_transport, &network};
  std::erase_if(transports, [&](const core::Transport* transport) {
    return !core::allows(settings.transports, transport->name);
  });
  if (transports.empty()) {
    core::refuse("RINGLET_TRANSPORTS is {}, but a plan is made for shm and tcp; add one",
                 core::quote(core::join(settings.transports, ",")));
  }
  core::Fabric fabric = core::fabric_of(layout, transports, settings, std::nullopt);
  if (settings.tuning.empty()) return fabric;
  // The job is only described, so it is taken to have the file's hardware and transports.
  const core::Tuning tuning = core::Tuning::read(settings.tuning);
  const core::Tuning::Link none;
  tuning.apply(fabric, tuning.within_host.value_or(none).transport,
               tuning.between_hosts.value_or(none).transport);
  if (cluster.link_speed != 0 && cluster.hosts > 1)
    fabric.between_hosts.bandwidth = cluster.link_speed;
  return fabric;
}

}  // namespace

std::vector<Seat> seat_ranks(const core::Machine& machine, int ranks,
                             const std::vector<core::Processors>& cores,
                             const std::vector<const core::Part*>& gpus) {
  std::vector<Seat> seats(ranks);
  const std::size_t shares = std::min(seats.size(), cores.size());
  for (std::size_t rank = 0; rank < seats.size(); ++rank) {
    core::Part thread;
    const std::size_t share = rank % shares;
    for (std::size_t at = share * cores.size() / shares; at < (share + 1) * cores.size() / shares;
         ++at) {
      thread.processors.insert(thread.processors.end(), cores[at].begin(), cores[at].end());
    }
    std::ranges::sort(thread.processors);
    Seat& seat = seats[rank];
    seat.placement = core::place_on(machine, thread.processors);
    if (gpus.empty()) {
      seat.site.path = core::path_of(machine, thread);
    } else {
      seat.gpu = gpus[rank % gpus.size()];
      seat.site = core::site_on(machine, seat.gpu->bus_id);
    }
  }
  return seats;
}

core::Fabric fabric_of(const Cluster& cluster, const core::Settings& settings) {
  const core::Layout layout = layout_of(cluster);
  core::Fabric host = host_fabric(cluster, layout, settings);
  if (!cluster.on_gpus) return host;

  std::vector<core::GpuSite> sites(cluster.ranks());
  for (int rank = 0; rank < cluster.ranks(); ++rank) sites[rank] = cluster.seat_of(rank).site;
  const auto sharers = std::ranges::count(cluster.seats, cluster.seats[0].gpu, &Seat::gpu);
  const int blocks =
      core::gpu_block_count(layout, settings, assumed_multiprocessors / static_cast<int>(sharers));
  core::Fabric fabric = core::gpu_fabric(layout, sites, settings, blocks, host.between_hosts);
  fabric.piece_bytes = core::gpu_piece_bytes(layout, settings, host.piece_bytes);
  return fabric;
}

}  // namespace ringlet::cli
