#include "control/mesh.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "control/losses.hpp"

namespace ringlet::core {
namespace {

// How long a rank waits for another's call to the same process, before it makes its own.
constexpr double shared_dial_seconds = 1;
// For the last notices and goodbyes, if a neighbour is slow to read them.
constexpr double flush_seconds = 1;

// Edges share a channel only if each would have dialed the same place with the same settings.
std::string destination_of(const Roster& roster, int peer) {
  const PeerInfo& info = roster.peers[peer];
  if (roster.shares_host(peer)) return info.local_name;
  return Writer()
             .put_text(info.local_name)
             .put_list(info.endpoint.addresses)
             .put(info.endpoint.port)
             .bytes() +
         fmt::format("{} {} {}", roster.peers[roster.rank].peer_timeout, info.peer_timeout,
                     info.encrypts);
}

Secret proof(const Roster& roster, const Secret& nonce, Mesh::Message kind, int from, int to) {
  return roster.secret.derive(Writer().put(nonce).put(kind).put(from).put(to).bytes());
}

}  // namespace

Mesh::Mesh(Reactor& reactor, Mender& mender)
    : reactor_(reactor), mender_(mender), tasks_(reactor, [](const Error& error) {
        log(RINGLET_LOG_ERROR, "a control connection failed: {}", error.what());
      }) {}

Mesh::~Mesh() { flush_all(); }

void Mesh::flush_all() {
  const Deadline deadline = after(flush_seconds);
  for (Route& route : routes_) route.channel.flush_until(deadline);
}

void Mesh::send(Route& route, Message kind, Keys keys, std::string_view body) {
  route.channel.send(Writer().put(kind).put(keys.second).put(keys.first).put_text(body).bytes());
}

void Mesh::spread(std::uint64_t key, const Notice& notice) {
  const std::lock_guard lock(mutex_);
  const auto member = members_.find(key);
  if (member == members_.end()) return;
  const std::string& body = member->second.notices.emplace_back(notice.encode());
  for (Route& route : routes_) {
    for (auto at = route.edges.lower_bound({key, 0});
         at != route.edges.end() && at->first.first == key; ++at) {
      if (at->second.is_up) send(route, Message::notice, at->first, body);
    }
  }
}

void Mesh::leave_at_exit() {
  has_left_ = true;
  const std::lock_guard lock(mutex_);
  for (Route& route : routes_) {
    for (const auto& [keys, edge] : route.edges) send(route, Message::goodbye, keys);
  }
  flush_all();
}

void Mesh::expect(std::uint64_t key) {
  const std::lock_guard lock(mutex_);
  members_.try_emplace(key);
}

void Mesh::add(ControlContext& rank) {
  {
    const std::lock_guard lock(mutex_);
    members_[rank.key()].rank = &rank;
  }
  for (Route& route : routes_) {
    for (auto at = route.edges.lower_bound({rank.key(), 0});
         at != route.edges.end() && at->first.first == rank.key();)
      answer_join(route, (at++)->first);
  }
}

void Mesh::remove(std::uint64_t key) noexcept {
  for (Route& route : routes_) {
    for (auto at = route.edges.lower_bound({key, 0});
         at != route.edges.end() && at->first.first == key;) {
      const Keys keys = (at++)->first;
      try {
        send(route, Message::goodbye, keys);
      } catch (const std::exception&) {
        // The neighbour will take this rank for dead when the channel closes.
      }
      drop_edge(route, keys);
    }
  }
  const std::lock_guard lock(mutex_);
  members_.erase(key);
}

Task<bool> Mesh::join(ControlContext& rank, int peer) {
  const Roster& roster = rank.roster;
  const Keys keys{rank.key(), roster.peers[peer].key};
  Route* route = co_await route_to(rank, peer);
  if (route == nullptr) co_return false;
  const Secret offered = proof(roster, route->nonce, Message::join, roster.rank, peer);
  {
    const std::lock_guard lock(mutex_);
    route->edges[keys].peer = peer;
  }
  send(*route, Message::join, keys, Writer().put(roster.rank).put(offered).bytes());
  // The route may close meanwhile, so the edge is looked up anew each time.
  while (true) {
    co_await reactor_.wait_for(&rank);
    const auto holder = std::ranges::find_if(
        routes_, [&](const Route& each) { return each.dialed && each.edges.contains(keys); });
    if (holder == routes_.end()) co_return false;
    if (holder->edges[keys].is_up) co_return true;
  }
}

Task<Mesh::Route*> Mesh::route_to(ControlContext& rank, int peer) {
  const std::string destination = destination_of(rank.roster, peer);
  for (const Deadline deadline = after(shared_dial_seconds);;) {
    const auto found = std::ranges::find(routes_, destination, &Route::destination);
    if (found != routes_.end() && !destination.empty()) co_return &*found;
    if (!being_dialed_.contains(destination) || Clock::now() >= deadline) break;
    co_await reactor_.wait_for(&being_dialed_, deadline);
  }
  struct Dialing {
    Mesh& mesh;
    std::multiset<std::string>::iterator entry;
    ~Dialing() {
      mesh.being_dialed_.erase(entry);
      mesh.reactor_.notify(&mesh.being_dialed_);
    }
  } const dialing{*this, being_dialed_.insert(destination)};
  const Secret nonce = Secret::random();
  const std::string details = Writer().put(nonce).bytes();
  try {
    Connection connection =
        co_await rank.call(peer, rank.roster.shares_host(peer), Purpose::mesh, details, never);
    Route& route = open(std::move(connection), nonce, rank, peer);
    route.dialed = true;
    route.destination = destination;
    co_return &route;
  } catch (const Error& error) {
    if (is_own_fault(error)) throw;
    // It may have had nothing to do, and left. A call that needs it will say so.
    log(RINGLET_LOG_INFO, "rank {} has no control connection to rank {}: {}", rank.roster.rank,
        peer, error.what());
  }
  co_return nullptr;
}

void Mesh::accept(Connection connection, const ControlContext& rank, int peer, Reader request) {
  open(std::move(connection), request.get<Secret>(), rank, peer);
}

Mesh::Route& Mesh::open(Connection connection, const Secret& nonce, const ControlContext& rank,
                        int peer) {
  std::optional<MendingTerms> terms;
  if (!rank.roster.shares_host(peer)) terms = rank.mending_terms(peer, "control connection");
  // The route is listed only once its task has started, so that none is left unread.
  std::list<Route> made;
  Route& route = made.emplace_back(std::move(connection), mender_, std::move(terms), nonce);
  Task<> task = serve(route);
  if (task.await_ready()) task.await_resume();
  tasks_.spawn(std::move(task));
  const std::lock_guard lock(mutex_);
  routes_.splice(routes_.end(), made);
  return route;
}

Task<> Mesh::serve(Route& route) {
  co_await reactor_.sleep({});  // until open has listed the route
  std::optional<Error> reason;
  try {
    Task<> flushing = route.channel.keep_flushing();
    while (true) {
      if (flushing.await_ready()) flushing.await_resume();
      const std::string message = co_await route.channel.receive();
      receive(route, Reader(message));
    }
  } catch (...) {
    reason = current_error();
  }
  close(route, *reason);
}

void Mesh::receive(Route& route, Reader message) {
  const auto kind =
      static_cast<Message>(message.get_between(0, static_cast<int>(Message::goodbye)));
  const Keys keys{message.get<std::uint64_t>(), message.get<std::uint64_t>()};
  const std::string bytes = message.get_text();
  Reader body(bytes);
  const auto member = members_.find(keys.first);
  const auto edge = route.edges.find(keys);
  if (kind == Message::join) {
    Reader::require(!route.dialed && edge == route.edges.end());
    if (member == members_.end()) return send(route, Message::goodbye, keys);
    {
      const std::lock_guard lock(mutex_);
      route.edges[keys] = {body.get<int>(), false, body.get<Secret>()};
    }
    if (member->second.rank != nullptr) answer_join(route, keys);
    return;
  }
  if (edge == route.edges.end()) return;  // this end has said goodbye
  if (kind == Message::goodbye) return drop_edge(route, keys);
  if (kind == Message::notice) {
    Reader::require(edge->second.is_up);
    ControlContext& rank = *member->second.rank;
    return rank.errors.hear(Notice::decode(bytes, rank.roster.size()));
  }
  Reader::require(route.dialed && !edge->second.is_up);
  const Roster& roster = member->second.rank->roster;
  Reader::require(body.get<Secret>() ==
                  proof(roster, route.nonce, kind, edge->second.peer, roster.rank));
  bring_up(route, keys);
}

void Mesh::answer_join(Route& route, Keys keys) {
  const Roster& roster = members_.at(keys.first).rank->roster;
  const Edge& edge = route.edges.at(keys);
  const bool proved =
      edge.peer >= 0 && edge.peer < roster.size() &&
      edge.offered_proof == proof(roster, route.nonce, Message::join, edge.peer, roster.rank);
  if (!proved) {
    send(route, Message::goodbye, keys);
    return drop_edge(route, keys);
  }
  const Secret answer = proof(roster, route.nonce, Message::joined, roster.rank, edge.peer);
  send(route, Message::joined, keys, Writer().put(answer).bytes());
  bring_up(route, keys);
}

void Mesh::bring_up(Route& route, Keys keys) {
  const std::lock_guard lock(mutex_);
  const Member& member = members_.at(keys.first);
  route.edges.at(keys).is_up = true;
  reactor_.notify(member.rank);
  for (const std::string& notice : member.notices) send(route, Message::notice, keys, notice);
}

// The end that dialed closes a channel, so no join can be on its way then.
void Mesh::drop_edge(Route& route, Keys keys) {
  const std::lock_guard lock(mutex_);
  route.edges.erase(keys);
  if (const ControlContext* rank = members_.at(keys.first).rank) reactor_.notify(rank);
  if (!route.dialed || !route.edges.empty()) return;
  route.destination.clear();
  route.channel.close_when_flushed();
}

void Mesh::close(Route& route, const Error& reason) {
  for (const auto& [keys, edge] : route.edges) {
    ControlContext* rank = members_.at(keys.first).rank;
    if (rank == nullptr) continue;
    reactor_.notify(rank);
    try {
      if (is_own_fault(reason)) throw Error(reason);
      if (!edge.is_up || has_left_) continue;
      const Stream::End end = route.channel.end().value_or(Stream::End());
      if (end.cause == Stream::End::Cause::peer_left) {
        rank->tasks.spawn(report_loss(*rank, edge.peer, reason.what()));
      } else {
        report_end(*rank, edge.peer, end);
      }
    } catch (...) {
      rank->errors.fail_here(current_error());
    }
  }
  const std::lock_guard lock(mutex_);
  routes_.remove_if([&](const Route& each) { return &each == &route; });
}

}  // namespace ringlet::core
