// The `ringlet` command: reads the command line, and hands over to a subcommand.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <span>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/arguments.hpp"
#include "cli/console.hpp"
#include "cli/inspect/inspect.hpp"
#include "cli/job.hpp"
#include "cli/perf/perf.hpp"
#include "cli/plan/plan.hpp"
#include "cli/report/report.hpp"
#include "cli/run/adopt.hpp"
#include "cli/run/job_folder.hpp"
#include "cli/run/launch.hpp"
#include "cli/run/replace.hpp"
#include "cli/run/spawn.hpp"
#include "cli/topo/topo.hpp"
#include "cli/tune/tune.hpp"

namespace ringlet::cli {
namespace {

using Words = std::vector<std::string>;

struct TopoArguments {
  std::optional<std::string> file;
  bool json = false;
};

struct RunArguments {
  std::optional<std::string> ranks;
  std::string bind = "none";
  std::optional<std::string> replace;
  std::optional<std::string> restarts;
};

struct StatusArguments {
  std::string pid;
  bool json = false;
  bool watch = false;
  std::optional<std::string> interval;
};

std::string version_text() {
  const int version = ringlet_version();
  return fmt::format("ringlet {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

// Values are taken as text, because cli/arguments.hpp has the better messages.
CLI::Option* add(CLI::App& command, const char* names, const char* value_name, std::string& value,
                 const std::string& help) {
  return command.add_option(names, value, help)->type_name(value_name)->capture_default_str();
}

void add(CLI::App& command, const char* names, const char* value_name,
         std::optional<std::string>& value, const std::string& help) {
  const auto keep = [&value](const std::string& text) { value = text; };
  command.add_option_function<std::string>(names, keep, help)->type_name(value_name);
}

const CLI::App& add_topo(CLI::App& app, TopoArguments& arguments) {
  CLI::App& topo = *app.add_subcommand("topo", "Show the cores, memory, PCIe tree, GPUs and NICs");
  add(topo, "--file", "XML", arguments.file,
      "Read a file from `lstopo FILE.xml`, not this machine");
  topo.add_flag("--json", arguments.json, "Print JSON");
  return topo;
}

const CLI::App& add_plan(CLI::App& app, PlanArguments& arguments) {
  CLI::App& plan = *app.add_subcommand("plan", "Show a job's rings, trees, algorithms and times");
  add(plan, "collective", "NAME", arguments.collective, "A collective with equal blocks");
  add(plan, "--file", "XML", arguments.file, "Each host, from hwloc or in NCCL's format");
  add(plan, "--nccl-topo-file", "XML", arguments.nccl_file,
      "A vendor's correction of its PCIe tree");
  add(plan, "--hosts", "N", arguments.hosts, "How many such hosts");
  add(plan, "--ranks-per-host", "N", arguments.ranks_per_host, "One for each GPU or core if unset");
  add(plan, "--device", "cpu|cuda", arguments.device,
      "Where the buffers are (cuda if there are GPUs)");
  add(plan, "--link-speed", "SPEED", arguments.link_speed, "A host's, such as 100Gbit or 12.5GB/s");
  add(plan, "--wire", "FORMAT", arguments.wire, "exact, bf16, fp8, int8 or int4 (as RINGLET_WIRE)");
  add(plan, "-b,--minbytes", "SIZE", arguments.min_bytes, "First size");
  add(plan, "-e,--maxbytes", "SIZE", arguments.max_bytes, "Last size");
  add(plan, "--rank", "RANK", arguments.rank, "Whose schedules to build and time");
  CLI::Option* format =
      add(plan, "--format", "text|json|dot", arguments.format, "dot is for Graphviz");
  plan.add_flag("--json", arguments.json, "The same as --format json")->excludes(format);
  return plan;
}

const CLI::App& add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App& run = *app.add_subcommand("run", "Start a command as the ranks of a job on this host");
  add(run, "-n,--ranks", "N", arguments.ranks,
      "How many ranks (leave it out under mpirun or srun)");
  add(run, "--bind", "core|none", arguments.bind, "core: an equal share of the cores for each");
  add(run, "--replace", "gloo,nccl", arguments.replace, "Give it Ringlet when it asks for these");
  add(run, "--restarts", "N", arguments.restarts,
      "Replace up to N failed ranks of an elastic job, and leave the others running");
  run.footer(
      "The command and its arguments follow the options:\n  ringlet run -n 2 python train.py");
  return run;
}

const CLI::App& add_perf(CLI::App& app, PerfArguments& arguments) {
  CLI::App& perf = *app.add_subcommand("perf", "Time and check a collective over a range of sizes");
  // Scripts for nccl-tests append an option to override an earlier one.
  perf.option_defaults()->take_last();
  perf.add_option("collective", arguments.collective, collective_labels())->required();
  add(perf, "--ranks", "N", arguments.ranks,
      "Processes to start here (2, or 1 with -t or -g, unless under a launcher)");
  add(perf, "-b,--minbytes", "SIZE", arguments.min_bytes, "First size (8)");
  add(perf, "-e,--maxbytes", "SIZE", arguments.max_bytes, "Last size (32M)");
  add(perf, "-i,--stepbytes", "SIZE", arguments.step_bytes, "Add this to get the next size");
  add(perf, "-f,--stepfactor", "N", arguments.step_factor, "Or multiply by this (2)");
  add(perf, "-n,--iters", "N", arguments.iterations, "Timed calls at each size");
  add(perf, "-w,--warmup_iters", "N", arguments.warmups, "Untimed calls before those");
  add(perf, "-c,--check", "N", arguments.checks, "Checked calls at each size");
  add(perf, "-d,--datatype", "TYPE", arguments.type, type_labels() + ", or all");
  add(perf, "-o,--op", "OP", arguments.op, op_labels() + ", or all");
  add(perf, "-r,--root", "RANK", arguments.root, "A rank, or all");
  add(perf, "-t,--nthreads", "N", arguments.threads, "A process has this many times -g ranks (1)");
  add(perf, "-g,--ngpus", "N", arguments.gpus, "Each of them has a thread (1)");
  add(perf, "-m,--agg_iters", "N", arguments.grouped, "Calls in each iteration, as one group");
  add(perf, "-a,--average", "0|1|2|3", arguments.average, "Rank 0's time, the mean, least or most");
  add(perf, "-G,--cudagraph", "N", arguments.replays, "Capture the iterations, and replay N times");
  add(perf, "-z,--blocking", "0|1", arguments.blocking, "Wait for the GPU after each iteration");
  add(perf, "-p,--parallel_init", "0|1", arguments.parallel, "No effect: set-up always is");
  add(perf, "-R,--local_register", "0|1|2", arguments.registered, "1 or 2: --memory mappable");
  add(perf, "-N,--run_cycles", "N", arguments.cycles, "Sweeps; 0: until a result is wrong");
  add(perf, "-S,--report_timestamps", "0|1", arguments.timestamps, "End each row with the time");
  add(perf, "-T,--timeout", "SECONDS", arguments.timeout, "For each call; 0: RINGLET_TIMEOUT");
  add(perf, "-C,--report_cputime", "0|1", arguments.cpu_time, "Show the time until a call returns");
  add(perf, "-u,--unalign", "N", arguments.unalign, "Start the buffers N elements into a page");
  add(perf, "-M,--memory_report", "0|1", arguments.memory_report, "Show how much memory was used");
  add(perf, "-x,--cta_policy", "0", arguments.cta_policy, "Only NCCL has other policies");
  add(perf, "-D,--device_implementation", "0", arguments.device_implementation,
      "Only NCCL has other kernels");
  add(perf, "-V,--device_cta_count", "N", arguments.device_ctas,
      "Refused: it is for those kernels");
  add(perf, "-J,--output_file", "FILE", arguments.json, "Also write JSON");
  add(perf, "--device", "cpu|cuda|auto", arguments.device, "Where the buffers are");
  add(perf, "--memory", "KIND", arguments.memory, "ordinary, or mappable (peers read it directly)");
  add(perf, "--wire", "FORMAT", arguments.wire, "exact, bf16, fp8, int8 or int4 (as RINGLET_WIRE)");
  add(perf, "--bind", "core|none", arguments.bind,
      "core: a core for each rank, if they fit (core; none with cuda)");
  return perf;
}

const CLI::App& add_status(CLI::App& app, StatusArguments& arguments) {
  CLI::App& status = *app.add_subcommand(
      "status", "Show what a running job's ranks are doing, and what holds it up");
  status.add_option("pid", arguments.pid, "The process of a rank on this host, or of its launcher")
      ->required();
  status.add_flag("--json", arguments.json, "Print JSON, one line for each look");
  status.add_flag("--watch", arguments.watch, "Look again and again, until the process ends");
  add(status, "--interval", "SECONDS", arguments.interval, "Between looks (2); implies --watch");
  return status;
}

int run_status(const StatusArguments& arguments) {
  StatusOptions options{arguments.json, std::nullopt};
  if (arguments.watch || arguments.interval) {
    options.watch_seconds = core::parse_seconds(arguments.interval.value_or("2")).value_or(0);
    if (*options.watch_seconds <= 0)
      core::refuse("--interval is {}, but must be a time above 0, such as 2 or 500ms",
                   core::quote(*arguments.interval));
  }
  return show_status(read_integer("pid", arguments.pid, 1, INT32_MAX), options);
}

const CLI::App& add_report(CLI::App& app, ReportArguments& arguments) {
  CLI::App& report = *app.add_subcommand("report", "Merge ranks' traces into one HTML page");
  report.add_option("trace", arguments.traces, "Files from RINGLET_TRACE")
      ->type_name("FILE")
      ->required();
  add(report, "-o,--output", "FILE", arguments.output, "The page; only a report is overwritten");
  return report;
}

// Cuts off the command of `ringlet run`, which the parser must not see: it would take words of it
// for subcommands, and split those in brackets.
Words take_command(Words& words) {
  if (words.empty() || words[0] != "run") return {};
  std::size_t end = 1;
  while (end < words.size() && words[end].starts_with('-') && words[end] != "--") {
    const bool has_value = words[end] == "-n" || words[end] == "--ranks" ||
                           words[end] == "--bind" || words[end] == "--replace" ||
                           words[end] == "--restarts";
    end = std::min(end + (has_value ? 2 : 1), words.size());
  }
  const bool has_separator = end < words.size() && words[end] == "--";
  Words command(words.begin() + end + (has_separator ? 1 : 0), words.end());
  words.resize(end);
  return command;
}

int run_ranks(const RunArguments& arguments, Words command) {
  if (!arguments.ranks && !arguments.replace && !started_as_rank())
    core::refuse("--ranks is required, unless mpirun or srun starts `ringlet run`");
  const int ranks = read_integer("-n", arguments.ranks.value_or("1"), 1, RINGLET_MAX_RANKS);
  const bool bind = read_choice("--bind", arguments.bind, {"core", "none"}) == 0;
  if (command.empty())
    core::refuse("run needs a command, as in `ringlet run -n 2 python train.py`");
  Launch job{.ranks = ranks, .bind = bind, .command = std::move(command)};
  if (arguments.restarts)
    job.restarts = read_integer("--restarts", *arguments.restarts, 0, INT32_MAX);
  if (arguments.replace) replace_libraries(*arguments.replace);
  if (arguments.ranks) return launch(job);
  if (bind) core::refuse("--bind core needs -n; mpirun and srun have their own options for it");
  if (job.restarts && !started_as_rank())
    core::refuse("--restarts needs -n, unless mpirun or srun starts `ringlet run`");
  if (job.restarts && !core::environment_variable(job_folder_variable)) {
    core::refuse("--restarts without -n needs {}, a new folder that all the job's hosts share",
                 job_folder_variable);
  }
  if (!arguments.replace || can_adopt_rank()) adopt_rank();
  job.is_adopted = true;
  return job.restarts ? launch(job) : execute(job.command).report(job.command[0]);
}

// Under one of nccl-tests' names, such as all_reduce_perf, the program is `ringlet perf`.
Words words_of(std::span<char*> all) {
  if (all.empty()) return {};
  Words words(all.begin() + 1, all.end());
  std::string name = all[0];
  name.erase(0, name.rfind('/') + 1);
  if (name.ends_with("_perf"))
    words.insert(words.begin(), {"perf", name.substr(0, name.rfind('_')), "--device", "auto"});
  return words;
}

int run_command(Words words) {
  CLI::App app("Ringlet: collective communication between ranks", "ringlet");
  app.set_version_flag("--version", version_text());
  app.require_subcommand(0, 1);
  TopoArguments topo_arguments;
  PlanArguments plan_arguments;
  RunArguments run_arguments;
  PerfArguments perf_arguments;
  const CLI::App& topo = add_topo(app, topo_arguments);
  const CLI::App& plan = add_plan(app, plan_arguments);
  const CLI::App& run = add_run(app, run_arguments);
  const CLI::App& perf = add_perf(app, perf_arguments);

  StatusArguments status_arguments;
  const CLI::App& status = add_status(app, status_arguments);
  const CLI::App& doctor = *app.add_subcommand("doctor", "Check the transports and limits here");
  std::string tuning_file = "ringlet-tuning.json";
  CLI::App& tune = *app.add_subcommand("tune", "Measure the links' costs for the planner");
  add(tune, "file", "FILE", tuning_file, "Where to write them");
  ReportArguments report_arguments;
  const CLI::App& report = add_report(app, report_arguments);

  if (!words.empty() && !words[0].starts_with('-')) {
    read_choice("the subcommand", words[0],
                {topo.get_name(), plan.get_name(), run.get_name(), perf.get_name(),
                 status.get_name(), doctor.get_name(), tune.get_name(), report.get_name()});
  }
  Words command = take_command(words);
  try {
    app.parse(Words(words.rbegin(), words.rend()));  // it reads from the back
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    core::refuse("{} (see --help)", error.what());
  }

  if (run.parsed()) return run_ranks(run_arguments, std::move(command));
  if (perf.parsed()) return run_perf(PerfOptions(perf_arguments));
  if (status.parsed()) return run_status(status_arguments);
  if (doctor.parsed()) return run_doctor();
  if (tune.parsed()) return run_tune(tuning_file);
  if (report.parsed()) return write_report(report_arguments);
  if (plan.parsed()) return show_plan(plan_arguments);
  if (topo.parsed()) return show_topology(topo_arguments.file, topo_arguments.json);
  print(app.help());
  return exit_usage;
}

}  // namespace
}  // namespace ringlet::cli

int main(int count, char** words) {
  using namespace ringlet::cli;
  return run_guarded([&] { return run_command(words_of({words, words + count})); });
}
