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
  Control(Roster roster, Presence presence, std::string name,
          std::vector<const Transport*> transports, const LinkTerms& terms, Deadline deadline);
  ~Control();

  Exchange exchange;
  Recorder recorder;
  LinkBroker broker;
  Inquiry inquiry;
  ConnectionBroker connection_broker;
  Regroup regroup;

 private:
  void serve();
  Task<> accept_all(const Descriptor& listener);
  Task<> dispatch(Connection connection);
  Task<> call_neighbours(Deadline deadline);
  Task<> call_neighbour(int peer, Deadline deadline);

  Presence presence_;
  double peer_timeout_;
  std::thread thread_;
};

}  // namespace ringlet::core
