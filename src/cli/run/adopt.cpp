#include "cli/run/adopt.hpp"

#include <cstdlib>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"
#include "cli/job.hpp"
#include "cli/run/spawn.hpp"
#include "control/launcher.hpp"

namespace ringlet::cli {
namespace {

using Variables = std::map<std::string, std::string>;

struct Ports {
  std::uint16_t master = 0;
  std::uint16_t root = 0;
};

Ports free_ports() {
  const FreePort master;
  const FreePort root;
  return {master.number(), root.number()};
}

// Meets the other ranks in a communicator that is destroyed again before the command starts.
Variables torchrun_variables() {
  const Job job;
  const core::Settings settings = core::Settings::from_environment();
  const core::LaunchedJob launcher = core::read_launcher(settings);
  const Ports ports = job.collect(job.rank() == 0 ? free_ports() : Ports())[0];
  Variables variables{{"RANK", std::to_string(job.rank())},
                      {"WORLD_SIZE", std::to_string(job.size())},
                      {"LOCAL_RANK", std::to_string(job.ranks_on_this_host(job.rank()))},
                      {"LOCAL_WORLD_SIZE", std::to_string(job.ranks_on_this_host(job.size()))}};
  // A user who names the ports may have opened only those in a firewall.
  if (core::environment_variable("MASTER_ADDR") && core::environment_variable("MASTER_PORT"))
    return variables;

  const bool named = launcher.meeting.root.port != 0;
  const std::string host = named ? launcher.root_host : "127.0.0.1";
  variables["MASTER_ADDR"] = host;
  variables["MASTER_PORT"] = std::to_string(ports.master);
  if (settings.root.empty()) variables["RINGLET_ROOT"] = host + ":" + std::to_string(ports.root);
  return variables;
}

}  // namespace

bool can_adopt_rank() {
  if (!started_as_rank() || core::environment_variable("RANK")) return false;
  try {
    core::read_launcher(core::Settings::from_environment());
    return true;
  } catch (const core::Error& error) {
    // Not an error: an MPI program finds its own rank.
    core::log(RINGLET_LOG_WARNING, "RANK and WORLD_SIZE are not set for the command: {}",
              error.what());
    return false;
  }
}

void adopt_rank() {
  for (const auto& [name, value] : torchrun_variables()) setenv(name.c_str(), value.c_str(), 1);
}

}  // namespace ringlet::cli
