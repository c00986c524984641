// `ringlet topo`: shows a machine and, in a job, which ranks share a host.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "topology/machine.hpp"

namespace ringlet::cli {

struct Host {
  std::string name;
  std::vector<int> ranks;
};

// `hosts` is empty outside a job.
std::string topology_text(const core::Machine& machine, const std::vector<Host>& hosts);
std::string topology_json(const core::Machine& machine, const std::vector<Host>& hosts);

// Of this machine, unless there is a file.
int show_topology(const std::optional<std::string>& file, bool json);

}  // namespace ringlet::cli
