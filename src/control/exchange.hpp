// What the parts of a rank's control plane share: the roster, the thread's reactor, a way to call a
// peer, and the sticky error with the mesh that spreads it.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "control/mesh.hpp"
#include "control/roster.hpp"
#include "net/connection.hpp"
#include "net/wire.hpp"

namespace ringlet::core {

// The first message on a connection starts with this, and the caller's rank.
enum class Purpose : std::int32_t { mesh, link, inquiry, handshake, regroup };

class Exchange {
 public:
  Exchange(Roster members, std::string name) : roster(std::move(members)), name_(std::move(name)) {}

  const Roster roster;
  // Wakes whoever drives the communicator.
  const Doorbell doorbell;
  Reactor reactor;

  const std::string& name() const { return name_; }

  // ---- From any thread ----

  // The first error sticks, and has been sent on by the time this returns.
  void fail(const Error& error);
  // For an error that does not say where it happened.
  void fail_here(const Error& error);
  void fail_unreachable(int peer, std::string_view reasons);
  // Whether some rank has died, or its host has. That is no failure until a call has to wait.
  bool mourns() const { return mourns_.load(std::memory_order_acquire); }
  void fail_if_mourning();
  // It is called at the failure, or at once after one, on any thread and under a lock.
  void set_alarm(std::function<void()> alarm);
  bool failed() const { return failed_.load(std::memory_order_acquire); }
  // Only once failed.
  const Error& error() const { return *error_; }
  void throw_if_failed() const {
    if (failed()) throw Error(error());
  }

  // ---- On the reactor's thread ----

  // Opens a connection, and says its purpose followed by `details`.
  Task<Connection> call(int peer, bool local, Purpose purpose, std::string details,
                        Deadline deadline);
  // Listens for notices until the connection closes.
  Task<> join_mesh(Connection connection, int peer, double peer_timeout);

 private:
  Task<bool> answers(int peer);
  Error named(const Error& error) const;
  void stick(const Error& error);
  void mourn(const Error& death);

  std::string name_;
  std::mutex mutex_;
  std::optional<Error> error_;
  std::atomic<bool> failed_{false};  // releases error_
  std::optional<Error> death_;
  std::atomic<bool> mourns_{false};  // releases death_
  Mesh mesh_;
  std::function<void()> alarm_;
};

}  // namespace ringlet::core
