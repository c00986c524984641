#include "cli/plan/plan.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "cli/arguments.hpp"
#include "cli/console.hpp"
#include "cli/plan/link_speed.hpp"
#include "cli/plan/report.hpp"
#include "schedule/planner.hpp"
#include "topology/bus_id.hpp"
#include "topology/machine_file.hpp"
#include "topology/nccl_file.hpp"
#include "topology/probe.hpp"

namespace ringlet::cli {
namespace {

constexpr std::uint64_t largest_size = std::uint64_t{1} << 50;

Request read_request(const PlanArguments& arguments) {
  std::vector<std::string> names;
  for (int index = 0; index <= static_cast<int>(core::Collective::all_to_all); ++index) {
    names.emplace_back(name_of(static_cast<core::Collective>(index)));
  }
  Request request{
      static_cast<core::Collective>(read_choice("the collective", arguments.collective, names)),
      read_bytes("-b", arguments.min_bytes), read_bytes("-e", arguments.max_bytes), 0};
  if (request.min_bytes > request.max_bytes) {
    core::refuse("-b is {}, which is above -e, {}", arguments.min_bytes, arguments.max_bytes);
  }
  if (request.max_bytes > largest_size) core::refuse("-e must be at most 1024T");
  if (arguments.wire) request.wire = read_wire("--wire", *arguments.wire);
  return request;
}

void require_within_limit(int hosts, int per_host) {
  if (std::int64_t{hosts} * per_host <= RINGLET_MAX_RANKS) return;
  core::refuse("{} hosts with {} ranks each make {} ranks, but a job may have at most {}", hosts,
               per_host, std::int64_t{hosts} * per_host, RINGLET_MAX_RANKS);
}

core::Machine machine_of(const PlanArguments& arguments) {
  core::Machine machine =
      arguments.file ? core::read_machine(*arguments.file) : core::probe_machine();
  return arguments.nccl_file ? core::correct_machine(machine, *arguments.nccl_file) : machine;
}

// In the order of their bus ids, in which CUDA numbers GPUs of one model.
std::vector<const core::Part*> gpus_of(const core::Machine& machine,
                                       const PlanArguments& arguments) {
  const bool forced = arguments.device.has_value();
  if (forced && read_choice("--device", *arguments.device, {"cpu|host", "cuda|gpu"}) == 0)
    return {};
  std::vector<const core::Part*> gpus = machine.all(core::PartKind::gpu);
  if (forced && gpus.empty()) {
    core::refuse("--device is cuda, but {} has no GPU",
                 arguments.file ? "the file's machine" : "this machine");
  }
  std::ranges::stable_sort(gpus, {},
                           [](const core::Part* gpu) { return core::pack_bus_id(gpu->bus_id); });
  return gpus;
}

std::vector<core::Processors> cores_of(const core::Machine& machine, bool is_local) {
  std::vector<core::Processors> cores =
      machine.cores_within(is_local ? core::allowed_processors() : machine.parts[0].processors);
  if (cores.empty()) cores.push_back({0});  // a vendor's file need not list them
  return cores;
}

}  // namespace

int show_plan(const PlanArguments& arguments) {
  const int hosts = read_integer("--hosts", arguments.hosts, 1, RINGLET_MAX_RANKS);
  int per_host = 0;
  if (arguments.ranks_per_host) {
    per_host = read_integer("--ranks-per-host", *arguments.ranks_per_host, 1, RINGLET_MAX_RANKS);
    require_within_limit(hosts, per_host);
  }
  const double link_speed =
      arguments.link_speed ? read_link_speed("--link-speed", *arguments.link_speed) : 0;
  const int format = read_choice("--format", arguments.json ? "json" : arguments.format,
                                 {"text", "json", "dot|graphviz"});
  Request request = read_request(arguments);
  const core::Settings settings = core::Settings::from_environment();
  core::Planner::check(settings);

  const core::Machine machine = machine_of(arguments);
  const std::vector<const core::Part*> gpus = gpus_of(machine, arguments);
  const std::vector<core::Processors> cores = cores_of(machine, !arguments.file);
  if (per_host == 0) per_host = static_cast<int>(gpus.empty() ? cores.size() : gpus.size());
  require_within_limit(hosts, per_host);
  request.rank = read_integer("--rank", arguments.rank, 0, hosts * per_host - 1);

  const Cluster cluster{machine, hosts, !gpus.empty(), link_speed,
                        seat_ranks(machine, per_host, cores, gpus)};
  constexpr std::string (*writers[])(const Report&) = {plan_text, plan_json, plan_dot};
  print(writers[format](make_report(cluster, request, settings)));
  return 0;
}

}  // namespace ringlet::cli
