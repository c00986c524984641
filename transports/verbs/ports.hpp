// The ports that links may use.
#pragma once

#include <map>

#include "transports/verbs/nic.hpp"
#include "transports/verbs/terms.hpp"

namespace ringlet::core::verbs {

struct Port {
  std::shared_ptr<Nic> nic;
  std::uint8_t number = 0;
  PortTerms terms;
  std::vector<Gid> gids;  // never empty
  bool near = false;      // to the processors of the thread that found it

  std::string name() const { return nic->name + ":" + std::to_string(number); }
};

// By name. Each NIC is opened once, so that memory is registered with it once.
using OpenNics = std::map<std::string, std::shared_ptr<Nic>>;

// Those that are up, that the settings allow and that make reliable connections, nearest first.
// Throws, with each port's reason, if there is none.
std::vector<Port> find_ports(const Settings& settings, ModuleServices& services, OpenNics& nics);

}  // namespace ringlet::core::verbs
