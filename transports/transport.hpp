// A Transport makes Links. Two ranks first open a Connection, on which it may then say what it
// needs to, and which it may keep.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "net/connection.hpp"
#include "transports/link.hpp"

namespace ringlet::core {

class Linger;

struct LinkTerms {
  bool dialed = false;  // true at exactly one end
  std::size_t piece_bytes = 0;
  Deadline deadline = never;
  int rail = 0;  // which of the rank's nearest NICs to use, where a link has only one
  const Settings* settings = nullptr;
  int numa_node = -1;                        // the rank's, if it is bound to one
  std::shared_ptr<Linger> linger = nullptr;  // for TCP links, if any
};

class Provider;

struct Transport {
  const char* name;
  bool local;        // reaches only its own host, and wants its Connection on a Unix socket
  double latency;    // seconds from send to receive, for the cost model
  double bandwidth;  // bytes per second
  Task<std::unique_ptr<Link>> (*establish)(Connection connection, LinkTerms terms);
  Provider* provider = nullptr;  // stands in for `establish` if the transport is a module
};

// Best first.
inline constexpr const char* transport_names[] = {"shm", "verbs", "ucx", "tcp"};

// Refuses an unknown name, and a list with no transport for host memory.
void check_transports(const std::vector<std::string>& names);

// Both ends call this. It gives a link only once a checked pattern has crossed it both ways.
Task<std::unique_ptr<Link>> open_link(Reactor& reactor, const Transport& transport,
                                      Connection connection, LinkTerms terms);

}  // namespace ringlet::core
