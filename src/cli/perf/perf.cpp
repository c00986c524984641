#include "cli/perf/perf.hpp"

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <future>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "cli/arguments.hpp"
#include "cli/console.hpp"
#include "cli/perf/room.hpp"
#include "cli/perf/sweep.hpp"
#include "cli/run/launch.hpp"
#include "topology/probe.hpp"

namespace ringlet::cli {
namespace {

constexpr int default_ranks = 2;

std::optional<int> launcher_number(const char* name, int least) {
  const std::optional<std::string> text = core::environment_variable(name);
  if (!text) return std::nullopt;
  return read_integer(name, *text, least, RINGLET_MAX_RANKS);
}

// Does nothing unless the host's ranks fit on a core each.
void bind_to_own_core(int local_rank, int local_ranks) {
  const auto cores = core::allowed_cores();
  if (local_rank < local_ranks && local_ranks <= std::ssize(cores))
    core::bind_to(cores[local_rank]);
}

// Each of the process's ranks gets a thread, and all of them a communicator of their own.
int sweep_on_threads(const PerfOptions& options, const Job& processes,
                     const std::deque<GpuBuffers>& on_gpus, const std::function<void(int)>& bind) {
  const int each = options.ranks_per_process();
  ringlet_id_t id{};
  if (processes.rank() == 0) check(ringlet_id_create(nullptr, &id));
  id = processes.collect(id)[0];
  const auto be_rank = [&](int index) {
    return run_guarded([&] {
      bind(index);
      ringlet_comm_t comm = nullptr;
      check(ringlet_comm_init(&id, processes.rank() * each + index, processes.size() * each,
                              nullptr, &comm));
      return sweep(options, Job(comm), on_gpus.empty() ? nullptr : &on_gpus[index]);
    });
  };
  std::vector<std::future<int>> statuses;
  statuses.reserve(each);
  for (int index = 0; index < each; ++index)
    statuses.push_back(std::async(std::launch::async, be_rank, index));
  int worst = 0;
  for (std::future<int>& status : statuses) worst = std::max(worst, status.get());
  return worst;
}

int run_as_process(PerfOptions options) {
  const int each = options.ranks_per_process();
  const std::optional<int> local = launcher_number("LOCAL_RANK", 0);
  const std::optional<int> locals = launcher_number("LOCAL_WORLD_SIZE", 1);
  if (options.timeout != 0) setenv("RINGLET_TIMEOUT", std::to_string(options.timeout).c_str(), 1);
  // Before set-up, which is when the library looks at where its ranks run.
  const auto bind = [&](int index) {
    if (options.bind && local && locals) bind_to_own_core(*local * each + index, *locals * each);
  };
  if (each == 1) bind(0);

  const int gpus = options.on_gpu ? gpu_count() : 0;
  std::deque<GpuBuffers> on_gpus;
  const Job job;
  const int first = local.value_or(job.ranks_on_this_host(job.rank())) * each;
  const int local_ranks = locals.value_or(job.ranks_on_this_host(job.size())) * each;
  std::uint64_t room = room_on_host(local_ranks);
  for (int index = 0; index < std::min(each, gpus); ++index)
    room = std::min(room, room_on_gpu((first + index) % gpus, (local_ranks + gpus - 1) / gpus));
  // No rank allocates before all have looked.
  shorten_to_fit(options, std::ranges::min(job.collect(room)));
  for (int index = 0; gpus > 0 && index < each; ++index)
    on_gpus.emplace_back((first + index) % gpus, options);
  if (each > 1) return sweep_on_threads(options, job, on_gpus, bind);
  return sweep(options, job, on_gpus.empty() ? nullptr : &on_gpus[0]);
}

}  // namespace

int run_perf(const PerfOptions& options) {
  if (!options.ranks && started_as_rank()) return run_as_process(options);
  const int processes = options.ranks.value_or(default_ranks);
  // These checks run before the launch too, so that a refusal is printed once and not by each rank.
  options.series(options.split.smallest_group(processes) * options.ranks_per_process());
  require_first_size(options, room_on_host(processes * options.ranks_per_process()));
  if (options.on_gpu && !finds_a_gpu(true)) return exit_failure;
  return launch({.ranks = processes, .function = [&] {
                   setenv("RINGLET_SOCKET_IFNAME", "=lo", 0);  // all ranks are on this host
                   return run_as_process(options);
                 }});
}

}  // namespace ringlet::cli
