// What `ringlet perf` is to measure: the command line as typed, and as read.
#pragma once

#include <ringlet/ringlet.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/signature.hpp"
#include "base/types.hpp"
#include "cli/perf/split.hpp"

namespace ringlet::cli {

struct PerfArguments {
  std::string collective;
  std::optional<std::string> ranks;
  std::optional<std::string> min_bytes;
  std::optional<std::string> max_bytes;
  std::optional<std::string> step_bytes;
  std::optional<std::string> step_factor;
  std::string iterations = "20";
  std::string warmups = "5";
  std::string checks = "1";
  std::string type = "float";
  std::string op = "sum";
  std::string root = "0";
  std::string device = "cpu";
  std::string memory = "ordinary";
  std::optional<std::string> wire;
  std::optional<std::string> bind;
  std::optional<std::string> threads;
  std::optional<std::string> gpus;
  std::string grouped = "1";
  std::string average = "1";
  std::string replays = "0";
  std::string blocking = "0";
  std::string parallel = "0";
  std::string registered = "0";
  std::string cycles = "1";
  std::string timestamps = "0";
  std::string timeout = "0";
  std::string cpu_time = "0";
  std::string unalign = "0";
  std::string memory_report = "0";
  std::string cta_policy = "0";
  std::string device_implementation = "0";
  std::optional<std::string> device_ctas;
  std::optional<std::string> json;
};

// One sweep over the sizes. Collective::send stands for sendrecv.
struct Series {
  core::Collective collective;
  core::Type type;
  core::Op op;
  int root;
  ringlet_wire_t wire = RINGLET_WIRE_DEFAULT;
};

// Whose time is reported. These are nccl-tests' numbers.
enum class Average { first, mean, least, most };

struct PerfOptions {
  // Refuses a bad argument.
  explicit PerfOptions(const PerfArguments& arguments);

  std::uint64_t size_after(std::uint64_t bytes) const;
  std::uint64_t largest_size() const;
  std::uint64_t size_count() const;
  // The largest size, and room for -u's offset.
  std::uint64_t buffer_bytes() const { return largest_size() + margin_bytes(); }
  std::uint64_t margin_bytes() const {
    return unalign * size_of(type.value_or(core::Type::float64));
  }
  // Refuses a root that a group of that size lacks.
  std::vector<Series> series(int group_size) const;

  int ranks_per_process() const { return threads * gpus; }

  core::Collective collective;
  std::optional<int> ranks;  // processes to start
  std::uint64_t min_bytes = 8;
  std::uint64_t max_bytes = std::uint64_t{32} << 20;
  std::uint64_t step_bytes = 0;  // 0: sizes grow by the factor
  int step_factor = 2;
  int iterations;
  int warmups;
  int checks;
  std::optional<core::Type> type;  // empty, here and in the next two, means all
  std::optional<core::Op> op;
  std::optional<int> root;
  ringlet_wire_t wire = RINGLET_WIRE_DEFAULT;
  bool on_gpu;
  bool mappable;
  bool bind;
  int threads;
  int gpus;
  int grouped;  // calls in an iteration
  Average average;
  int replays;  // of a graph; 0: none is captured
  bool blocking;
  int cycles;  // of the whole sweep; 0: until a result is wrong
  bool timestamps;
  int timeout;  // seconds; 0: the library's
  bool cpu_time;
  std::size_t unalign;  // elements from a page's start to each buffer's
  bool memory_report;
  Split split = Split::from_environment();
  std::optional<std::string> json;
  std::optional<std::uint64_t> shortened_from;  // the last size, if memory cannot hold it
};

// nccl-tests' names, where it has them.
std::string label_of(core::Collective collective);
std::string label_of(core::Type type);
std::string label_of(core::Op op);

// For the help.
std::string collective_labels();
std::string type_labels();
std::string op_labels();

}  // namespace ringlet::cli
