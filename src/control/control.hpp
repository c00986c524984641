// A rank's control plane: one thread that answers its peers, whether or not the rank is in a call.
#pragma once

#include <thread>

#include "control/connection_broker.hpp"
#include "control/inquiry.hpp"
#include "control/link_broker.hpp"
#include "control/regroup.hpp"

namespace ringlet::core {

class Control {
 public:
  // Returns once this rank's part of the mesh is up.
  Control(const Roster& roster, ErrorState& errors, const CallSequence& calls, Presence presence,
          std::vector<const Transport*> transports, const LinkTerms& terms, Deadline deadline);
  ~Control();

  LinkBroker& links() { return links_; }
  ConnectionBroker& connections() { return connections_; }
  // For the Watchdog.
  Inquiry& inquiry() { return inquiry_; }
  // It rings at a new link, a failure or a death, to wake whoever drives the communicator.
  const Doorbell& doorbell() const { return exchange_.doorbell; }
  // Blocks, and works after a failure too. `excluded` is sorted.
  Roster shrink(const std::vector<int>& excluded, const PeerInfo& info, Deadline deadline) {
    return regroup_.shrink(excluded, info, deadline);
  }

 private:
  void serve();
  Task<> accept_all(const Descriptor& listener);
  Task<> dispatch(Connection connection);
  Task<> call_neighbours(Deadline deadline);
  Task<> call_neighbour(int peer, Deadline deadline);

  Exchange exchange_;
  LinkBroker links_;
  Inquiry inquiry_;
  ConnectionBroker connections_;
  Regroup regroup_;
  Presence presence_;
  double peer_timeout_;
  std::thread thread_;
};

}  // namespace ringlet::core
