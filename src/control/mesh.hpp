// Spreads each communicator's notices, and shows deaths.
//
// A rank has an *edge* to the ranks 1, 2, 4, ... places on, and from those as far back. That is
// O(log n) edges, and the ranks stay connected when one dies. Notices flood along the edges.
//
// All edges from one process to another share a channel, whatever their communicator. So each edge
// proves its own communicator's secret, both ways, before it carries a notice. A rank that leaves
// says goodbye on its edges. If a channel ends with an edge still on it, that rank has died or is
// cut off. Between hosts a channel is mended, and so does not end just because its connection does.
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <set>

#include "control/context.hpp"
#include "control/mesh_channel.hpp"

namespace ringlet::core {

class Mesh {
 public:
  // Each message has its kind, the receiver's key and the sender's, and then a body.
  enum class Message : std::int32_t { join, joined, notice, goodbye };

  Mesh(Reactor& reactor, Mender& mender);
  ~Mesh();

  // ---- From any thread ----

  // To the neighbours of the rank with that key, including those that join later.
  void spread(std::uint64_t key, const Notice& notice);
  void leave_at_exit();

  // ---- Under a Pause, or in a task ----

  // Neighbours that ask to join wait from now until the rank is added or removed.
  void expect(std::uint64_t key);
  void add(ControlContext& rank);
  void remove(std::uint64_t key) noexcept;

  // ---- In a task ----

  // Makes an edge. Gives false if the peer has left, or cannot be reached.
  Task<bool> join(ControlContext& rank, int peer);
  // Takes over a connection on which `peer` has asked `rank` for a channel.
  void accept(Connection connection, const ControlContext& rank, int peer, Reader request);

 private:
  using Keys = std::pair<std::uint64_t, std::uint64_t>;  // this end's, and the other's

  struct Edge {
    int peer = 0;
    bool is_up = false;
    Secret offered_proof;  // of a join that waits for its rank
  };
  struct Route {
    Route(Connection connection, Mender& mender, std::optional<MendingTerms> terms,
          const Secret& random)
        : channel(std::move(connection), mender, std::move(terms)), nonce(random) {}
    MeshChannel channel;
    Secret nonce;  // ties the edges' proofs to this channel
    bool dialed = false;
    std::string destination;  // of one that was dialed, as long as it takes new edges
    std::map<Keys, Edge> edges;
  };
  struct Member {
    ControlContext* rank = nullptr;  // null while it is expected
    std::vector<std::string> notices;
  };

  Task<Route*> route_to(ControlContext& rank, int peer);
  Route& open(Connection connection, const Secret& nonce, const ControlContext& rank, int peer);
  Task<> serve(Route& route);
  void receive(Route& route, Reader message);
  void answer_join(Route& route, Keys keys);
  void bring_up(Route& route, Keys keys);
  void drop_edge(Route& route, Keys keys);
  void close(Route& route, const Error& reason);
  void flush_all();
  static void send(Route& route, Message kind, Keys keys, std::string_view body = "");

  Reactor& reactor_;
  Mender& mender_;
  // Only the reactor's thread, or one with a Pause, changes the members, routes and edges. It takes
  // the lock to do so, but not to read them. Any thread adds notices, under the lock.
  std::mutex mutex_;
  std::map<std::uint64_t, Member> members_;
  std::list<Route> routes_;
  std::multiset<std::string> being_dialed_;
  std::atomic<bool> has_left_{false};  // so a channel that closes means nothing
  TaskGroup tasks_;
};

}  // namespace ringlet::core
