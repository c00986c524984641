// Times a call and checks its result, in buffers of its own. All ranks measure together.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "cli/job.hpp"
#include "cli/perf/call.hpp"
#include "cli/perf/options.hpp"
#include "cli/perf/pattern.hpp"
#include "cli/perf/wire_error.hpp"

namespace ringlet::cli {

struct Measurement {
  double seconds = 0;                  // for one call, averaged over the ranks as -a says
  double cpu_seconds = 0;              // the same, until the call returns and not until a GPU ends
  double median = 0;                   // of the slowest rank's time, iteration by iteration
  double tail = 0;                     // the 99th percentile of that
  std::optional<std::uint64_t> wrong;  // elements, on all ranks; nothing if it was not checked
  std::string algorithm;
  ringlet_wire_t wire = RINGLET_WIRE_EXACT;
  WireError error;  // on all ranks
};

// These must outlive the job, whose kernels and registrations may refer to them.
struct GpuBuffers {
  GpuBuffers(int ordinal, const PerfOptions& options);

  Gpu gpu;
  std::size_t bytes;
  Gpu::Memory input;
  Gpu::Memory output;
};

class Meter {
 public:
  // A rank has this many buffers of the sweep's largest size in host memory.
  static constexpr int buffer_count = 3;

  // With `on_gpu` the calls use those buffers, and the host's only stage their contents.
  // The calls are made on `group`. The ranks of all groups, `world`, start and report together.
  Meter(const Job& world, const Job& group, const PerfOptions& options, const GpuBuffers* on_gpu);

  Measurement measure(const Call& call, bool in_place);
  // After the last measurement.
  void deregister() const;

 private:
  using Buffer = std::unique_ptr<std::byte, void (*)(void*)>;

  struct Places {
    std::byte* input;
    std::byte* output;
    std::byte* spare;
  };

  struct Times {
    double seconds;
    double cpu_seconds;
  };

  static Buffer allocate(std::size_t bytes, bool mappable);
  Places places(const Call& call, bool in_place, std::byte* input, std::byte* output) const;

  // On a GPU these two only queue the calls on the stream.
  void issue(const Call& call, const Places& places, int calls) const;
  void iterate(const Call& call, const Places& places, int iterations) const;
  // Returns once the calls are complete.
  void finish() const;

  Times time_iterations(const Call& call, const Places& places) const;
  void find_percentiles(const Call& call, const Places& places, Measurement& measurement) const;

  // Fills the input and the expected output, and poisons the output.
  void prepare(const Call& call, const Pattern& pattern, std::byte* input, std::byte* output);
  std::uint64_t count_wrong(const Call& call, const Pattern& pattern, const std::byte* output,
                            WireError& error) const;

  const Job& world_;
  const Job& job_;
  // A group of another size than rank 0's runs another test, so its times are left out.
  bool counts_;
  const PerfOptions& options_;
  const GpuBuffers* on_gpu_;
  Buffer input_;  // spare in a call in place
  Buffer output_;
  Buffer expected_;
  std::uint64_t seed_ = 0;
};

}  // namespace ringlet::cli
