// Gives two ranks that both ask for it a connection of their own, to settle what needs both to be
// in a call. The lower rank dials. Connections on one topic come in the order of asking.
#pragma once

#include <deque>
#include <map>

#include "control/context.hpp"

namespace ringlet::core {

// The last two are for memory that the lower rank offers to the higher, and the other way round.
// No call waits for them, so it is no failure if they cannot be had.
enum class Topic : std::int32_t {
  message_wires,
  collective_wires,
  registration,
  offers_up,
  offers_down
};

class ConnectionBroker {
 public:
  explicit ConnectionBroker(ControlContext& context) : context_(context) {}

  // ---- From any thread ----

  // Within a host the connection is on a Unix socket. The communicator fails if there can be none.
  void request(int peer, Topic topic);
  // Gives the connection, once it is there, to the caller's reactor.
  std::optional<Connection> take(int peer, Topic topic, Reactor& reactor);

  // ---- On the reactor's thread ----

  void answer(Connection connection, int peer, Reader request);

 private:
  Task<> dial(int peer, Topic topic);
  void park(Connection connection, int peer, Topic topic);

  ControlContext& context_;
  std::mutex mutex_;
  std::map<std::pair<int, Topic>, std::deque<Connection>> parked_;
};

}  // namespace ringlet::core
