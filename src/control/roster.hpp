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
  std::string local_name;  // of its Unix socket
  std::string settings;    // those that all ranks must share
  Offer offer;

  std::string encode() const;
  static PeerInfo decode(std::string_view bytes);

  // Such as "host a, pid 41".
  std::string whereabouts() const;
};

// A rank's peer info, and the sockets that it names. They listen before the peer info is sent, so a
// peer that has it can connect at once.
struct Presence {
  PeerInfo info;
  Descriptor tcp;
  Descriptor local;

  static Presence alone(const Settings& settings);
  static Presence listening(const Settings& settings);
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
  int ranks_in_this_process() const;
  // Such as "rank 3 (host a, pid 41)".
  std::string describe(int member) const;
  // Throws RINGLET_ERROR_MISMATCH, with who has what, unless all share their settings.
  void require_agreement() const;
};

// The addresses worth dialing. From another host a loopback address leads to the wrong place.
Endpoint as_seen(Endpoint endpoint, bool from_same_host);

}  // namespace ringlet::core
