#include "cli/plan/report.hpp"

#include <ctime>
#include <set>

#include "base/mapping.hpp"
#include "schedule/planner.hpp"

namespace ringlet::cli {
namespace {

template <typename Action>
double processor_seconds(Action action) {
  const std::clock_t start = std::clock();
  action();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

std::vector<Choice> choose(const Report& report, const core::Settings& settings) {
  const Request& request = report.request;
  core::Planner planner(report.fabric, settings);
  std::vector<Choice> choices;
  for (std::uint64_t bytes = request.min_bytes;; bytes = bytes == 0 ? 1 : 2 * bytes) {
    const core::WireFormat wire =
        core::choose_wire(request.wire, settings, report.cluster.ranks(), report.cluster.hosts,
                          {.collective = request.collective, .type = core::Type::float32}, bytes);
    const bool exact = wire == core::WireFormat::exact;
    const core::Algorithm& algorithm =
        exact ? planner.choose(request.collective, bytes) : core::narrow_algorithm;
    const double share = static_cast<double>(encoded_bytes(wire, core::wire_group)) /
                         (core::wire_group * sizeof(float));
    choices.push_back({bytes, algorithm.name,
                       core::predict_seconds(algorithm, report.fabric, request.collective,
                                             static_cast<double>(bytes), exact ? 1 : share),
                       wire});
    if (request.max_bytes == 0 || bytes > request.max_bytes / 2) return choices;
  }
}

Built build(const Report& report, const core::Algorithm& algorithm) {
  core::Schedule schedule;
  Built built{.algorithm = algorithm.name};
  built.seconds = processor_seconds([&] {
    const core::Collective collective = core::scheduled_as(report.request.collective);
    schedule = algorithm.build(report.fabric.shape(collective, report.request.rank, 0));
  });
  std::set<int> peers;
  for (const core::Lane& lane : schedule.lanes) {
    built.steps += lane.size();
    for (const core::Step& step : lane) step.for_each_peer([&](int peer) { peers.insert(peer); });
  }
  built.peers.assign(peers.begin(), peers.end());
  return built;
}

}  // namespace

Report make_report(const Cluster& cluster, const Request& request, const core::Settings& settings) {
  Report report{.cluster = cluster, .request = request};
  report.layout_seconds = processor_seconds([&] { report.fabric = fabric_of(cluster, settings); });
  report.choice_seconds = processor_seconds([&] { report.choices = choose(report, settings); });
  for (const core::Algorithm* algorithm : core::all_algorithms()) {
    // On one host the planner passes these over, unless they are asked for.
    if (algorithm->hierarchical && cluster.hosts == 1 && settings.algorithms.empty()) continue;
    if (algorithm->serves(request.collective))
      report.schedules.push_back(build(report, *algorithm));
  }
  if (report.choices.back().wire != core::WireFormat::exact)
    report.schedules.push_back(build(report, core::narrow_algorithm));
  // Not from getrusage, whose peak includes that of the program that started this one.
  report.peak_bytes = core::read_memory_figure("/proc/self/status", "VmHWM:").value_or(0);
  report.stops = stops_of(report);
  report.rings = rings_of(report);
  report.trees = trees_of(report);
  return report;
}

}  // namespace ringlet::cli
