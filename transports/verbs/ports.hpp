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
  std::uint16_t partition_index = 0;
  FabricPlace place;

  std::string name() const { return nic->name + ":" + std::to_string(number); }
};

// By name. Each NIC is opened once, so that memory is registered with it once.
using OpenNics = std::map<std::string, std::shared_ptr<Nic>>;

// Those that are up, that the settings allow and that make reliable connections, by name.
// Throws, with each port's reason, if there is none.
std::vector<Port> find_ports(const RdmaSettings& settings, ModuleServices& services,
                             OpenNics& nics);
// With the addresses that it has now. Nothing if it cannot be used at present.
std::optional<Port> as_it_is_now(Port port, const RdmaSettings& settings);

}  // namespace ringlet::core::verbs
