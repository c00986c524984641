// What the parts of a rank's control plane share: the roster, the thread's reactor, a way to call a
// peer, and the sticky error with the mesh that spreads it.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "control/error_state.hpp"
#include "control/mesh.hpp"
#include "control/roster.hpp"
#include "net/connection.hpp"
#include "net/wire.hpp"

namespace ringlet::core {

// The first message on a connection starts with this, and the caller's rank.
enum class Purpose : std::int32_t { mesh, link, inquiry, handshake, regroup };

class Exchange {
 public:
  Exchange(const Roster& members, ErrorState& error_state);
  ~Exchange();

  const Roster& roster;
  ErrorState& errors;
  // Wakes whoever drives the communicator.
  const Doorbell doorbell;
  Reactor reactor;

  // ---- On the reactor's thread ----

  // Opens a connection, and says its purpose followed by `details`.
  Task<Connection> call(int peer, bool local, Purpose purpose, std::string details,
                        Deadline deadline);
  // Listens for notices until the connection closes.
  Task<> join_mesh(Connection connection, int peer, double peer_timeout);

 private:
  Task<bool> answers(int peer);

  Mesh mesh_;
};

}  // namespace ringlet::core
