// How far a sweep can go. The *room* is the most bytes that each buffer of a rank can have.
#pragma once

#include <cstdint>

#include "cli/cuda/gpu.hpp"
#include "cli/perf/options.hpp"

namespace ringlet::cli {

struct GpuMemory {
  std::size_t free;
  std::size_t total;
};

GpuMemory memory_of(const Gpu& gpu);

// `ranks` is how many share that memory.
std::uint64_t room_on_host(int ranks);
std::uint64_t room_on_gpu(int ordinal, int ranks);

// Refuses a sweep of which not even the first size fits.
void require_first_size(const PerfOptions& options, std::uint64_t room);
// Lowers the last size if it does not fit, and notes that in `options`.
void shorten_to_fit(PerfOptions& options, std::uint64_t room);

}  // namespace ringlet::cli
