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

struct PerfReport {
  const PerfOptions& options;
  std::vector<std::string> hosts;  // both by rank
  std::vector<RankProcess> processes;
  std::vector<Row> rows = {};

  std::string header() const;
  static std::string line(const Row& row);
  // Columns that nccl-tests lacks are printed here as comment lines, which its parsers skip.
  std::string footer() const;
  // With nccl-tests' names.
  std::string json() const;

  std::uint64_t wrong() const;
  double mean_bus_bandwidth() const;
};

}  // namespace ringlet::cli
