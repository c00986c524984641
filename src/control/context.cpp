#include "control/context.hpp"

namespace ringlet::core {
namespace {

// A dead rank's host refuses the call at once, so only a slow rank takes this long.
constexpr double sign_of_life_seconds = 0.5;

}  // namespace

ControlContext::ControlContext(Reactor& shared, const Roster& members, ErrorState& error_state)
    : reactor(shared),
      roster(members),
      errors(error_state),
      tasks(shared, [this](const Error& error) { errors.fail_here(error); }) {}

Task<Connection> ControlContext::call(int peer, bool local, Purpose purpose, std::string details,
                                      Deadline deadline) {
  const PeerInfo& info = roster.peers[peer];
  const Identity identity{roster.secret, peer, info.key};
  std::optional<Connection> connection;
  if (local) {
    Descriptor socket = co_await connect_local(reactor, info.local_name, deadline);
    connection = co_await Connection::dialed(reactor, std::move(socket), identity, deadline);
  } else {
    const Endpoint endpoint = as_seen(info.endpoint, roster.shares_host(peer));
    connection = co_await Connection::dial(reactor, endpoint, identity, deadline);
  }
  const std::string request = Writer().put(purpose).put(roster.rank).bytes() + details;
  co_await connection->send(request, deadline);
  co_return std::move(*connection);
}

Task<bool> ControlContext::answers(int peer) {
  const std::string details = Writer().put(std::uint32_t{0}).bytes();
  try {
    co_await call(peer, roster.shares_host(peer), Purpose::inquiry, details,
                  after(sign_of_life_seconds));
  } catch (const Error&) {
    co_return false;
  }
  co_return true;
}

}  // namespace ringlet::core
