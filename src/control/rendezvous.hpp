// Set-up: every rank sends its peer info to a root, which answers with all the peer infos, or with
// the reason why there will be no communicator. In a second round they say who shares their host.
// The root serves one communicator and plays no part afterwards.
#pragma once

#include <memory>
#include <thread>

#include "control/meeting.hpp"
#include "control/roster.hpp"

namespace ringlet::core {

// Serves on a thread of its own until it has answered.
class RendezvousRoot {
 public:
  RendezvousRoot(Descriptor listener, const Secret& secret, bool is_rank_0 = true);
  // Stops it, unless it was detached.
  ~RendezvousRoot();
  void detach() { thread_.detach(); }

 private:
  class Server;
  std::shared_ptr<Server> server_;
  std::thread thread_;
};

Roster join_rendezvous(const Meeting& meeting, int rank, int size, const PeerInfo& info,
                       Deadline deadline);

}  // namespace ringlet::core
