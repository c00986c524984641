// Chooses a TCP link's sockets: some on each of the fastest pairs of interfaces that join two
// hosts.
#pragma once

#include "net/interfaces.hpp"
#include "transports/transport.hpp"

namespace ringlet::core {

inline constexpr int max_tcp_sockets = 32;

struct RatedPath : Path {
  int megabits = 0;
};

// No interface is in two paths. Of equally fast ones, only those count that have the most ends on
// their ranks' own NICs.
std::vector<RatedPath> choose_paths(const std::vector<Interface>& own,
                                    const std::vector<Interface>& theirs);

// How many sockets a path gets, unless the settings say.
int sockets_for(int megabits);

// Both ends call this, and get their connections in the same order. A path that does not prove
// itself is left out, and if none does, the first connection serves.
Task<std::vector<Connection>> open_connections(Connection connection, LinkTerms terms);

}  // namespace ringlet::core
