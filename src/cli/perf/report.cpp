#include "cli/perf/report.hpp"

#include <fmt/core.h>

#include <ctime>
#include <map>

#include "base/text.hpp"
#include "cli/console.hpp"

namespace ringlet::cli {
namespace {

std::string left_columns(const auto&... values) {
  return fmt::format("{:>12}  {:>12}  {:>8}  {:>6}  {:>6}", values...);
}

std::string timing_columns(const auto&... values) {
  return fmt::format("  {:>7}  {:>6}  {:>6} {:>6}", values...);
}

std::string heading(std::string line) {
  line[0] = '#';
  line.erase(line.find_last_not_of(' ') + 1);
  return line + "\n";
}

std::string microseconds(double seconds) {
  const double time = seconds * 1e6;
  return fmt::format("{:.{}f}", time, time >= 10000 ? 0 : time >= 100 ? 1 : 2);
}

// Empty unless a checked call travelled in a wire format.
std::string wire_errors(const std::vector<Row>& rows) {
  const auto columns = [](const auto&... values) {
    return heading(fmt::format("#{:>11}  {:>8}  {:>6}  {:>4}  {:>14}  {:>15}", values...));
  };
  std::string text;
  for (const Row& row : rows) {
    const auto& [out, in] = row.measurements;
    if (in.wire == RINGLET_WIRE_EXACT || !in.wrong) continue;
    WireError error = out.error;
    error.add(in.error);
    text += columns(row.bytes, row.type, row.op, ringlet_wire_name(in.wire),
                    fmt::format("{:.2e}", error.relative()),
                    fmt::format("{:.2f}", error.share_of_bound));
  }
  if (text.empty()) return text;
  return "#\n" + columns("size", "type", "redop", "wire", "relative error", "largest / bound") +
         text;
}

std::string timestamp_column(std::string_view text) { return fmt::format("  {:>19}", text); }

std::string local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(),
          std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", localtime_r(&now, &parts))};
}

// How the test differs from what the flags alone would make it.
std::string remarks(const PerfOptions& options, const std::vector<RankProcess>& processes) {
  std::string text;
  if (options.shortened_from) {
    text += fmt::format("# Reducing maxBytes to {} ({}): memory cannot hold a size of {}\n",
                        options.max_bytes, core::format_bytes(options.max_bytes),
                        core::format_bytes(*options.shortened_from));
  }
  if (options.unalign != 0)
    text += fmt::format("# Buffers start {} past an aligned address\n",
                        counted(options.unalign, "element"));
  if (options.split.is_set()) {
    std::map<int, std::size_t> sizes;
    for (const RankProcess& process : processes) ++sizes[process.group];
    text +=
        fmt::format("# {} makes {}; the figures are for one group of {}\n", options.split.source,
                    counted(sizes.size(), "group"), counted(sizes[processes[0].group], "rank"));
  }
  return text;
}

std::string memory_lines(const MemoryUse& use, bool on_gpu) {
  std::string text = fmt::format(
      "#\n# Host memory, the most of any process: {} after set-up, {} in buffers, {} at the peak\n",
      core::format_bytes(use.after_set_up), core::format_bytes(use.buffers),
      core::format_bytes(use.peak));
  if (on_gpu)
    text += fmt::format("# GPU memory in use, the most of any GPU: {}\n",
                        core::format_bytes(use.on_gpu));
  return text;
}

}  // namespace

Row::Row(const Call& call, std::array<Measurement, 2> measurements, std::string transports)
    : bytes(call.total * size_of(call.series.type)),
      count(call.count),
      type(call.series.collective == core::Collective::barrier ? "none"
                                                               : label_of(call.series.type)),
      op(is_reducing(call.series.collective) ? label_of(call.series.op) : "none"),
      root(is_rooted(call.series.collective) ? call.series.root : -1),
      bus_factor(call.bus_factor()),
      measurements(std::move(measurements)),
      transports(std::move(transports)) {}

double Row::bandwidth(const Measurement& measurement) const {
  return bytes == 0 ? 0 : static_cast<double>(bytes) / measurement.seconds / 1e9;
}

std::string PerfReport::header() const {
  const std::string step = options.step_bytes != 0 ? fmt::format("{}(bytes)", options.step_bytes)
                                                   : fmt::format("{}(factor)", options.step_factor);
  std::string text = fmt::format(
      "# Ringlet {}, {} {}memory\n"
      "# nThread {} nGpus {} minBytes {} maxBytes {} step: {} warmup iters: {} iters: {} "
      "agg iters: {} validation: {} graph: {}\n{}#\n# Using devices\n",
      label_of(options.collective), options.mappable ? "mappable" : "ordinary",
      options.on_gpu ? "GPU " : "", options.threads, options.gpus, options.min_bytes,
      options.max_bytes, step, options.warmups, options.iterations, options.grouped, options.checks,
      options.replays, remarks(options, processes));
  for (std::size_t rank = 0; rank < processes.size(); ++rank) {
    const auto& [pid, group, processor, gpu, gpu_name] = processes[rank];
    text += fmt::format("#  Rank {:2} Group {:2} Pid {:6} on {:>10} {}{}\n", rank, group, pid,
                        hosts[rank],
                        gpu < 0 ? "" : fmt::format("device {:2} [{}] ", gpu, gpu_name.data()),
                        processor < 0 ? "unbound" : fmt::format("processor {}", processor));
  }
  const std::string names =
      timing_columns(options.cpu_time ? "cputime" : "time", "algbw", "busbw", "#wrong");
  const std::string last = options.timestamps ? timestamp_column("timestamp") : "";
  const std::string units = timing_columns("(us)", "(GB/s)", "(GB/s)", "");
  return text + "#\n" +
         heading(left_columns("", "", "", "", "") +
                 fmt::format("{:^34}{:^32}", "out-of-place", "in-place")) +
         heading(left_columns("size", "count", "type", "redop", "root") + names + names + last) +
         heading(left_columns("(B)", "(elements)", "", "", "") + units + units);
}

std::string PerfReport::line(const Row& row) const {
  std::string text = left_columns(row.bytes, row.count, row.type, row.op, row.root);
  for (const Measurement& each : row.measurements) {
    text += timing_columns(microseconds(options.cpu_time ? each.cpu_seconds : each.seconds),
                           fmt::format("{:.2f}", row.bandwidth(each)),
                           fmt::format("{:.2f}", row.bandwidth(each) * row.bus_factor),
                           each.wrong ? std::to_string(*each.wrong) : "N/A");
  }
  return text + (options.timestamps ? timestamp_column(local_time()) : "") + "\n";
}

std::string PerfReport::footer() const {
  const auto details = [](const auto&... values) {
    return heading(fmt::format("#{:>11}  {:>8}  {:>6}  {:>4}  {:>8} {:>8}  {:>8} {:>8}  {:<17}  {}",
                               values...));
  };
  std::string text = "#\n" +
                     heading(fmt::format("{:36}{:>19}{:>17}", "", "out-of-place", "in-place")) +
                     details("size", "type", "redop", "root", "p50 (us)", "p99 (us)", "p50 (us)",
                             "p99 (us)", "algorithm", "transport");
  for (const Row& row : rows) {
    const auto& [out, in] = row.measurements;
    text += details(row.bytes, row.type, row.op, row.root, microseconds(out.median),
                    microseconds(out.tail), microseconds(in.median), microseconds(in.tail),
                    in.algorithm, row.transports);
  }
  text += wire_errors(rows);
  if (memory) text += memory_lines(*memory, options.on_gpu);
  return text + fmt::format("#\n# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:g}\n#\n",
                            wrong(), wrong() == 0 ? "OK" : "FAILED", mean_bus_bandwidth());
}

std::uint64_t PerfReport::wrong() const {
  std::uint64_t count = 0;
  for (const Row& row : rows) {
    for (const Measurement& each : row.measurements) count += each.wrong.value_or(0);
  }
  return count;
}

double PerfReport::mean_bus_bandwidth() const {
  double sum = 0;
  for (const Row& row : rows) {
    for (const Measurement& each : row.measurements) sum += row.bandwidth(each) * row.bus_factor;
  }
  return sum / static_cast<double>(2 * rows.size());
}

}  // namespace ringlet::cli
