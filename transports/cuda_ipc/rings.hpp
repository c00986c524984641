// Slot rings for two ranks on one host, which both their kernels can reach: in the GPUs' own memory
// if they can map each other's, and otherwise in pinned host memory.
#pragma once

#include "transports/cuda_ipc/handshake.hpp"
#include "transports/cuda_ipc/pinned_pool.hpp"

namespace ringlet::core {

struct Rings {
  const char* transport = nullptr;  // null if there was no way
  std::byte* mine = nullptr;        // zeroed, and as this rank's kernels see them
  std::byte* theirs = nullptr;
  Holdings holdings;
  std::vector<std::string> reasons;  // why the ways before it failed
};

// Tries the ways that RINGLET_TRANSPORTS allows, best first. Each must pass a test both ways.
Task<Rings> map_rings(Handshake& handshake, std::vector<std::string> allowed, std::size_t bytes,
                      bool dialed);

}  // namespace ringlet::core
