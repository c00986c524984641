// One call of a sweep as one rank sees it: the sizes of its buffers, where each part of its output
// comes from, and how to make it. Counts and offsets are in elements.
#pragma once

#include <cstddef>
#include <vector>

#include "cli/cuda/gpu.hpp"
#include "cli/job.hpp"
#include "cli/perf/options.hpp"

namespace ringlet::cli {

// Part of the output: a copy of part of one rank's input, or the reduction of that part of all.
struct Origin {
  static constexpr int all_ranks = -1;

  std::size_t output_offset;
  std::size_t count;
  int rank;
  std::size_t input_offset;
};

struct Call {
  // `bytes` is the size as nccl-tests means it: that of the call's largest buffer.
  Call(const Series& series, int rank, int ranks, std::size_t bytes);

  // `spare` is a third buffer, which sendrecv in place sends from. With a `gpu` the buffers are
  // on it, and the call is only queued.
  void run(const Job& job, const Gpu* gpu, const std::byte* input, std::byte* output,
           std::byte* spare) const;

  // The format that it travels in.
  ringlet_wire_t wire(const Job& job) const;

  // The factor from algorithm bandwidth to bus bandwidth.
  double bus_factor() const;

  Series series;
  int rank;
  int ranks;
  std::size_t count;                // of a block (on average, if uneven), or else of the buffer
  std::size_t total;                // of the largest buffer on any rank
  std::vector<std::size_t> blocks;  // by rank; they are packed
  std::size_t input_count = 0;
  std::size_t output_count = 0;
  std::size_t input_offset = 0;  // where the input and output start in an in-place call's buffer
  std::size_t output_offset = 0;
  std::vector<Origin> origins;  // they cover the output
};

}  // namespace ringlet::cli
