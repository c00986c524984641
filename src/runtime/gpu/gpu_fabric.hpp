// The cost model's picture of a job on GPUs. It needs no GPU, so `ringlet plan` uses it too.
#pragma once

#include "base/settings.hpp"
#include "schedule/cost.hpp"
#include "topology/gpu_layout.hpp"

namespace ringlet::core {

// A block fills a multiprocessor, and blocks wait for each other. So by default the ranks on one
// GPU leave room for each to run this many sets of blocks: collectives and messages on two
// communicators.
inline constexpr int kernels_at_once = 4;

// For collectives. `multiprocessors` is the least that any rank has to itself.
int gpu_block_count(const Layout& layout, const Settings& settings, int multiprocessors);

std::size_t gpu_piece_bytes(const Layout& layout, const Settings& settings,
                            std::size_t host_piece_bytes);

// `sites` is by rank, and `network` is the link between hosts that the proxy uses. The size of a
// piece is left to the caller.
Fabric gpu_fabric(const Layout& layout, std::span<const GpuSite> sites, const Settings& settings,
                  int blocks, const LinkCost& network);

}  // namespace ringlet::core
