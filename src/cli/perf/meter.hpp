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
  Meter(const Job& job, const PerfOptions& options, const GpuBuffers* on_gpu);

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

  static Buffer allocate(std::size_t bytes, bool mappable);
  static Places places(const Call& call, bool in_place, std::byte* input, std::byte* output);

  // On a GPU these two only queue the calls on the stream.
  void issue(const Call& call, const Places& places, int calls) const;
  void iterate(const Call& call, const Places& places, int iterations) const;
  // Returns once the calls are complete.
  void finish() const;

  double time_iterations(const Call& call, const Places& places) const;
  void find_percentiles(const Call& call, const Places& places, Measurement& measurement) const;

  // Fills the input and the expected output, and poisons the output.
  void prepare(const Call& call, const Pattern& pattern, std::byte* input, std::byte* output);
  std::uint64_t count_wrong(const Call& call, const Pattern& pattern, const std::byte* output,
                            WireError& error) const;

  const Job& job_;
  const PerfOptions& options_;
  const GpuBuffers* on_gpu_;
  Buffer input_;  // spare in a call in place
  Buffer output_;
  Buffer expected_;
  std::uint64_t seed_ = 0;
};

}  // namespace ringlet::cli
