// Who is in a communicator. Each rank writes a PeerInfo about itself, and set-up gives all peer
// infos to all.
#pragma once

#include "net/secret.hpp"
#include "net/socket.hpp"
#include "ringlet/ringlet.h"
#include "topology/placement.hpp"
#include "transports/survey.hpp"

namespace ringlet::core {

struct PeerInfo {
  std::string host_name;
  std::int32_t pid = 0;
  Placement placement;
  Endpoint endpoint;
  std::string local_name;  // of its process's Unix socket
  std::string settings;    // those that all ranks must share
  Offer offer;
  std::uint64_t key = 0;  // tells it from other ranks that share its process's sockets
  double peer_timeout = 0;
  bool encrypts = false;
  std::int32_t megabits = 0;  // that its host's fastest interfaces carry together; 0: unknown

  std::string encode() const;
  static PeerInfo decode(std::string_view bytes);

  // Such as "host a, pid 41".
  std::string whereabouts() const;
};

inline constexpr std::size_t largest_roster = std::size_t{RINGLET_MAX_RANKS} * 4096;  // bytes

struct Roster {
  int rank = 0;
  std::vector<PeerInfo> peers;
  Secret secret;

  int size() const { return static_cast<int>(peers.size()); }
  bool shares_host(int peer) const {
    return peers[peer].placement.host == peers[rank].placement.host;
  }
  bool shares_process(int peer) const {
    return shares_host(peer) && peers[peer].pid == peers[rank].pid;
  }
  std::vector<int> ranks_on_host_of(int member) const;
  int ranks_in_this_process() const;
  // Such as "rank 3 (host a, pid 41)".
  std::string describe(int member) const;
  // Throws RINGLET_ERROR_MISMATCH, with who has what, unless all share their settings.
  void require_agreement() const;
};

// The addresses worth dialing. From another host a loopback address leads to the wrong place.
Endpoint as_seen(Endpoint endpoint, bool from_same_host);

}  // namespace ringlet::core
