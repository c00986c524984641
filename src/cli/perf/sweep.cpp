#include "cli/perf/sweep.hpp"

#include <unistd.h>

#include <set>

#include "base/error.hpp"
#include "base/mapping.hpp"
#include "base/text.hpp"
#include "cli/console.hpp"
#include "cli/perf/report.hpp"
#include "cli/perf/room.hpp"
#include "topology/probe.hpp"

namespace ringlet::cli {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

RankProcess this_process(int color, const GpuBuffers* on_gpu) {
  const auto cores = core::allowed_cores();
  RankProcess process{getpid(), color, cores.size() == 1 ? cores[0][0] : -1, -1, {}};
  if (on_gpu != nullptr) {
    process.gpu = on_gpu->gpu.ordinal();
    on_gpu->gpu.name().copy(process.gpu_name.data(), process.gpu_name.size() - 1);
  }
  return process;
}

Job group_of(const Job& world, int color) {
  ringlet_comm_t group = nullptr;
  check(ringlet_comm_split(world.comm(), color, 0, nullptr, &group));
  return Job(group);
}

std::uint64_t resident_bytes(std::string_view label) {
  return core::read_memory_figure("/proc/self/status", label).value_or(0);
}

MemoryUse memory_use(const PerfOptions& options, const Job& world, const GpuBuffers* on_gpu,
                     std::uint64_t after_set_up) {
  const GpuMemory gpu = on_gpu != nullptr ? memory_of(on_gpu->gpu) : GpuMemory{};
  const MemoryUse own{after_set_up,
                      options.buffer_bytes() * Meter::buffer_count * options.ranks_per_process(),
                      resident_bytes("VmHWM:"), gpu.total - gpu.free};
  MemoryUse most = own;
  for (const MemoryUse& use : world.collect(own)) {
    most.after_set_up = std::max(most.after_set_up, use.after_set_up);
    most.peak = std::max(most.peak, use.peak);
    most.on_gpu = std::max(most.on_gpu, use.on_gpu);
  }
  return most;
}

std::string transports_of(const Job& job, bool on_gpu) {
  std::set<std::string> names;
  for (int peer = 0; peer < job.size(); ++peer)
    names.insert((on_gpu ? ringlet_comm_gpu_transport : ringlet_comm_transport)(job.comm(), peer));
  names.erase("");
  return names.empty() ? "none" : core::join({names.begin(), names.end()}, "+");
}

// As in nccl-tests, an earlier result is kept, and the new one goes to PATH.0 or the next number.
File create_beside(const std::string& path) {
  for (int number = -1;; ++number) {
    const std::string name = number < 0 ? path : fmt::format("{}.{}", path, number);
    File file(std::fopen(name.c_str(), "wxe"), std::fclose);
    if (file) print(fmt::format("# Writing JSON output to {}\n", core::quote(name)));
    if (file) return file;
    if (errno != EEXIST) core::fail_system("create " + core::quote(name));
  }
}

// A line on a terminal, which is gone before anything else is printed.
class Progress {
 public:
  Progress(bool wanted, std::size_t done, std::size_t total, std::size_t bytes)
      : shown_(wanted && isatty(STDERR_FILENO) != 0) {
    if (shown_) fmt::print(stderr, "[{}/{}] {}", done + 1, total, core::format_bytes(bytes));
  }
  Progress(const Progress&) = delete;
  ~Progress() {
    if (shown_) std::fputs("\r\033[K", stderr);
  }

 private:
  bool shown_;
};

}  // namespace

int sweep(const PerfOptions& options, const Job& world, const GpuBuffers* on_gpu) {
  const bool reports = world.rank() == 0;
  const int each = options.ranks_per_process();
  const int color = options.split.color_of(world.rank() / each);
  const std::vector<Series> all_series =
      options.series(options.split.smallest_group(world.size() / each) * each);
  const File json = reports && options.json ? create_beside(*options.json) : File(nullptr, nullptr);
  const std::optional<Job> part =
      options.split.is_set() ? std::optional(group_of(world, color)) : std::nullopt;
  const Job& group = part ? *part : world;
  const std::uint64_t after_set_up = resident_bytes("VmRSS:");
  Meter meter(world, group, options, on_gpu);
  PerfReport report{options, {}, world.collect(this_process(color, on_gpu))};
  for (int rank = 0; rank < world.size(); ++rank)
    report.hosts.emplace_back(ringlet_comm_host_name(world.comm(), rank));
  if (reports) print(report.header());

  const std::size_t rows_in_a_cycle = all_series.size() * options.size_count();
  const auto measure = [&](const Series& series, std::uint64_t bytes) {
    const Progress progress(reports, report.rows.size(),
                            rows_in_a_cycle * std::max(options.cycles, 1), bytes);
    const Call call(series, group.rank(), group.size(), bytes);
    const std::array both{meter.measure(call, false), meter.measure(call, true)};
    return Row(call, both, transports_of(group, on_gpu != nullptr));
  };
  const auto run_cycle = [&] {
    for (const Series& series : all_series) {
      for (std::uint64_t bytes = options.min_bytes; bytes <= options.max_bytes;
           bytes = options.size_after(bytes)) {
        report.rows.push_back(measure(series, bytes));
        if (reports) print(report.line(report.rows.back()));
      }
    }
  };
  for (int cycle = 0; cycle < options.cycles; ++cycle) run_cycle();
  while (options.cycles == 0 && report.wrong() == 0) {
    report.rows.clear();  // an endless run must not grow
    run_cycle();
  }
  if (options.memory_report) report.memory = memory_use(options, world, on_gpu, after_set_up);
  meter.deregister();
  if (reports) print(report.footer());
  if (json && (std::fputs(report.json().c_str(), json.get()) < 0 || std::fflush(json.get()) != 0))
    core::fail_system("write " + core::quote(*options.json));
  world.barrier();  // a launcher may end rank 0 as soon as another rank fails
  if (report.wrong() == 0) return 0;
  if (reports) complain(fmt::format("wrong elements in the results: {}", report.wrong()));
  return exit_failure;
}

}  // namespace ringlet::cli
