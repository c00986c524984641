// One rank's part in `ringlet perf`. Rank 0 reports.
#pragma once

#include "cli/perf/meter.hpp"

namespace ringlet::cli {

// Gives the exit status. `on_gpu` is null for a sweep in host memory.
int sweep(const PerfOptions& options, const Job& world, const GpuBuffers* on_gpu);

}  // namespace ringlet::cli
