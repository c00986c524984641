#include "runtime/gpu/gpu_fabric.hpp"

#include <algorithm>

#include "base/launch.hpp"
#include "transports/cuda_ipc/handshake.hpp"

namespace ringlet::core {
namespace {

// From published figures for NVLink machines, not from measurements of Ringlet.
constexpr double hop_seconds = 2.5e-6;
constexpr double block_bandwidth = 20e9;
constexpr double staged_bandwidth = 10e9;
constexpr double proxy_seconds = 8e-6;

// A walker's step has four barriers, and a fence that waits for its stores to cross the link.
constexpr double walker_step_seconds = 2e-6;

// The proxy is one thread, and each block costs it a link and pinned rings for each peer. These
// many blocks still fill the NVLinks in the phases within a host.
constexpr int most_proxied_blocks = 16;
constexpr std::size_t largest_proxied_piece = 128 << 10;

bool may_map_gpus(const Settings& settings) {
  return std::ranges::any_of(std::array{within_process, by_descriptor, by_handle},
                             [&](const char* way) { return allows(settings.transports, way); });
}

bool is_proxied(const Layout& layout, const Settings& settings) {
  return layout.hosts > 1 || !(may_map_gpus(settings) || allows(settings.transports, "shm"));
}

}  // namespace

int gpu_block_count(const Layout& layout, const Settings& settings, int multiprocessors) {
  const bool proxied = is_proxied(layout, settings);
  const bool chosen = settings.gpu_blocks != 0;
  const int wanted = chosen    ? settings.gpu_blocks
                     : proxied ? most_proxied_blocks
                               : default_gpu_blocks;
  // Even a chosen number leaves a block for a group's sends, and one for its receives.
  const int blocks =
      std::min(wanted, chosen ? multiprocessors - 2 : multiprocessors / kernels_at_once);
  // All plans then ask for the same wires, which are made in one go, and so lie evenly spaced.
  return std::max(blocks - blocks % max_lanes, max_lanes);
}

// Any wire may fall back on the proxy, whose links hold no more than the host's piece.
std::size_t gpu_piece_bytes(const Layout& layout, const Settings& settings,
                            std::size_t host_piece_bytes) {
  return settings.piece_bytes == 0 && is_proxied(layout, settings)
             ? std::min(host_piece_bytes, largest_proxied_piece)
             : host_piece_bytes;
}

Fabric gpu_fabric(const Layout& layout, std::span<const GpuSite> sites, const Settings& settings,
                  int blocks, const LinkCost& network) {
  const GpuLayout gpus = lay_out_gpus(layout, sites);
  const double most = may_map_gpus(settings) ? blocks * block_bandwidth : staged_bandwidth;
  Fabric fabric = Fabric::of(gpus.order, layout.host_of);
  fabric.within_host = {hop_seconds, std::min(most, gpus.ring_bandwidth)};
  fabric.between_hosts = {network.latency + proxy_seconds, network.bandwidth};
  fabric.scattered_share = std::min(1.0, gpus.pair_bandwidth / fabric.within_host.bandwidth);
  fabric.reduce_bandwidth = 3 * blocks * block_bandwidth;
  fabric.busy_share = 0.05;  // a step's frames go out side by side
  fabric.step_seconds = walker_step_seconds;
  if (!is_proxied(layout, settings) && fabric.order.size() <= max_ports) {
    fabric.straight = collective_bits(
        {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter});
  }
  return fabric;
}

}  // namespace ringlet::core
