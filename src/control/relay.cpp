#include "control/relay.hpp"

#include <algorithm>

#include "base/running_time.hpp"
#include "control/notice.hpp"
#include "control/rendezvous.hpp"
#include "net/wire.hpp"

namespace ringlet::core {
namespace {

constexpr double exchange_seconds = 60;

}  // namespace

Error silent_in_set_up(int rank, std::string_view whereabouts) {
  return {
      RINGLET_ERROR_TIMEOUT,
      fmt::format("set-up failed: rank {} ({}), or a rank that waits at it, did not answer in time",
                  rank, whereabouts)};
}

Relay::Relay(Reactor& reactor, const Meeting& meeting, int rank, const PeerInfo& info)
    : reactor_(reactor),
      listener_(listen_tcp(info.endpoint.addresses, 0)),
      accepting_(accept_connections(
          reactor, listener_,
          {sole_identity({meeting.secret, rank, 0, meeting.encrypted}),
           [this](Caller caller) { serving_.push_back(serve(std::move(caller.connection))); }})) {}

Task<Connection> Relay::attach(Reactor& reactor, Endpoint relay, Identity identity, int rank,
                               std::string whereabouts, Deadline deadline) {
  const std::string introduction = Writer().put(rank).put_text(whereabouts).bytes();
  Connection connection = co_await Connection::dial(reactor, relay, identity, deadline);
  co_await connection.send(introduction, deadline);
  co_await connection.receive(deadline);
  connection.send_now("");
  co_return connection;
}

Task<> Relay::serve(Connection connection) {
  const Deadline deadline = after(exchange_seconds);
  const std::string introduction = co_await connection.receive(deadline);
  Reader reader(introduction);
  const int rank = reader.get_between(0, RINGLET_MAX_RANKS - 1);
  const auto child =
      children_.insert(children_.end(), {std::move(connection), rank, reader.get_text()});
  try {
    child->connection.send_now("");
    if (!failure_.empty()) child->connection.send_now(failure_);
    co_await child->connection.receive(never);
  } catch (const Error&) {
    // It has not left the root, which will notice if it has died.
    child->connection.take_socket();
    child->claims.emplace();
    co_return;
  }
  try {
    const std::string bytes =
        co_await child->connection.receive(never, 4 * Connection::small_message);
    Reader reply(bytes);
    const std::int32_t host = reply.get_between(withdrawal, rank);
    if (host != withdrawal) {
      std::vector<HostClaim> claims = reply.get_list<HostClaim>();
      claims.push_back({rank, host});
      child->claims = std::move(claims);
    } else if (!complaint_) {
      complaint_ = Notice::decode(reply.get_text(), RINGLET_MAX_RANKS).error;
    }
  } catch (const Error& error) {
    if (!complaint_)
      complaint_ = is_own_fault(error) ? error : lost_in_set_up(rank, child->whereabouts);
  }
  reactor_.notify(this);
}

Task<> Relay::pass_down(std::string_view message) {
  if (!Reader(message).get_text().empty()) failure_ = message;
  // One after another, so that the message is in memory only once more.
  for (Child& child : children_) {
    try {
      if (child.connection.socket())
        co_await child.connection.send(message, after(exchange_seconds));
    } catch (const Error& error) {
      if (is_own_fault(error)) throw;
    }
  }
}

Task<std::vector<HostClaim>> Relay::gather_claims(Deadline deadline) {
  std::vector<HostClaim> all;
  for (const Child& child : children_) {
    while (!child.claims && !complaint_ && running_now() < deadline)
      co_await reactor_.wait_for(this, after(heartbeat_seconds));
    if (complaint_) throw Error(*complaint_);
    if (!child.claims) throw silent_in_set_up(child.rank, child.whereabouts);
    all.insert(all.end(), child.claims->begin(), child.claims->end());
  }
  co_return all;
}

void Relay::fail(const Error& error) {
  if (!failure_.empty()) return;
  failure_ = Writer().put_text(Notice{Notice::Kind::failure, error}.encode()).put_text("").bytes();
  for (const Child& child : children_) child.connection.send_now(failure_);
}

}  // namespace ringlet::core
