#include "cli/topo/topo.hpp"

#include "cli/console.hpp"
#include "cli/job.hpp"
#include "topology/machine_file.hpp"
#include "topology/probe.hpp"

namespace ringlet::cli {
namespace {

std::vector<Host> hosts_of(const Job& job) {
  std::vector<Host> hosts;
  for (int rank = 0; rank < job.size(); ++rank) {
    const std::size_t index = ringlet_comm_host_index(job.comm(), rank);
    if (index == hosts.size()) hosts.push_back({ringlet_comm_host_name(job.comm(), rank)});
    hosts.at(index).ranks.push_back(rank);
  }
  return hosts;
}

}  // namespace

int show_topology(const std::optional<std::string>& file, bool json) {
  std::vector<Host> hosts;
  if (started_as_rank()) {
    const Job job;
    if (job.rank() != 0) return 0;
    hosts = hosts_of(job);
  }
  const core::Machine machine = file ? core::read_machine(*file) : core::probe_machine();
  print(json ? topology_json(machine, hosts) : topology_text(machine, hosts));
  return 0;
}

}  // namespace ringlet::cli
