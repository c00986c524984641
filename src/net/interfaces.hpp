// This host's network interfaces.
#pragma once

#include "net/address.hpp"

namespace ringlet::core {

// One address of an interface. Without padding: it is sent to peers.
struct Interface {
  std::array<char, 16> name{};
  Address address;
  std::int32_t prefix_bits = 0;  // of the address in its 128-bit form
  std::int32_t megabits = 0;     // a second; 0: unknown
  std::int32_t is_own = 0;       // 1 if the topology gives it to the rank that offers it

  // A container bridge, which has the same address on many hosts.
  bool is_bridge() const;
  bool shares_subnet(const Interface& other) const;
};

// A list of prefixes, as in NCCL_SOCKET_IFNAME: a leading ^ excludes, and a leading = wants whole
// names. An empty filter takes all.
bool filter_takes(std::string_view filter, std::string_view name);

// Those that the settings allow, most promising first. Loopback comes last, with one address.
std::vector<Interface> local_interfaces(const Settings& settings);
std::vector<Address> local_addresses(const Settings& settings);
// What the fastest of them carry together; 0 if that is not known.
int total_megabits(const std::vector<Interface>& interfaces);

}  // namespace ringlet::core
