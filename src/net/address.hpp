// IP addresses: parsing and resolving.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/settings.hpp"

namespace ringlet::core {

// IPv6, or IPv4 in its mapped form (::ffff:a.b.c.d).
struct Address {
  std::array<std::uint8_t, 16> bytes{};

  // Nothing for null, or for another family than the one wanted.
  static std::optional<Address> of(const sockaddr* source, Family wanted = Family::any);
  static Address loopback(Family family);
  Family family() const;
  bool is_loopback() const;
  std::string text() const;
  bool operator==(const Address&) const = default;
};

// Where a listener can be reached.
struct Endpoint {
  std::vector<Address> addresses;
  std::uint16_t port = 0;
};

// The two ends of a connection, as one of them sees it.
struct Path {
  Address from;
  Address to;

  // "from A to B".
  std::string text() const { return "from " + from.text() + " to " + to.text(); }
  bool operator==(const Path&) const = default;
};

struct HostAndPort {
  std::string host;
  std::uint16_t port = 0;
};

// "10.0.0.1:80" or "[::1]:80".
std::string with_port(const Address& address, std::uint16_t port);

// `source` names where the text came from, for errors.
std::uint16_t parse_port(std::string_view text, std::string_view source);
// host:port or [ipv6]:port, with or without tcp:// in front.
HostAndPort parse_host_and_port(std::string_view text, std::string_view source);
// A name that is not known, or not yet, throws RINGLET_ERROR_PEER.
std::vector<Address> resolve(const std::string& host, Family family);

// Whether every host takes this to mean itself. A host's own name may resolve to a loopback address
// on that host alone, so it does not count.
bool names_loopback(const std::string& host);

std::string host_name();

}  // namespace ringlet::core
