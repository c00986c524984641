// The text of a sweep, laid out as nccl-tests lays out its own, so that its parsers read this too.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "cli/perf/call.hpp"
#include "cli/perf/meter.hpp"

namespace ringlet::cli {

struct RankProcess {
  int pid;
  int group;      // its color, under NCCL_TESTS_SPLIT
  int processor;  // the first that it is bound to, or -1
  int gpu;        // or -1
  std::array<char, 64> gpu_name;
};

struct Row {
  std::size_t bytes;
  std::size_t count;
  std::string type;
  std::string op;
  int root;
  double bus_factor;
  std::array<Measurement, 2> measurements;  // out of place, and in place
  std::string transports;                   // of rank 0's links

  Row(const Call& call, std::array<Measurement, 2> measurements, std::string transports);
  // In GB/s.
  double bandwidth(const Measurement& measurement) const;
};

// For -M, in bytes. Each is the most of any process.
struct MemoryUse {
  std::uint64_t after_set_up;  // resident on the host
  std::uint64_t buffers;
  std::uint64_t peak;    // resident on the host
  std::uint64_t on_gpu;  // at the end, other programs' included
};

struct PerfReport {
  const PerfOptions& options;
  std::vector<std::string> hosts;  // both by rank
  std::vector<RankProcess> processes;
  std::vector<Row> rows = {};
  std::optional<MemoryUse> memory = {};

  std::string header() const;
  std::string line(const Row& row) const;
  // Columns that nccl-tests lacks are printed here as comment lines, which its parsers skip.
  std::string footer() const;
  // With nccl-tests' names.
  std::string json() const;

  std::uint64_t wrong() const;
  double mean_bus_bandwidth() const;
};

}  // namespace ringlet::cli
