#include "control/context.hpp"

#include "base/running_time.hpp"

namespace ringlet::core {
namespace {

// A dead rank's host refuses the call at once, so only a slow rank takes this long.
constexpr double sign_of_life_seconds = 0.5;
// How long the other host may be silent while a connection is made, before another is tried.
constexpr double silence_seconds = 2;
constexpr double first_silence_seconds = 7;
constexpr int first_attempts = 3;

}  // namespace

ControlContext::ControlContext(Reactor& shared, const Roster& members, ErrorState& error_state)
    : reactor(shared),
      roster(members),
      errors(error_state),
      tasks(shared, [this](const Error& error) { errors.fail_here(error); }) {}

Task<Connection> ControlContext::call(int peer, bool local, Purpose purpose, std::string details,
                                      Deadline deadline) {
  const PeerInfo& info = roster.peers[peer];
  const PeerInfo& own = roster.peers[roster.rank];
  const Identity identity{roster.secret, peer, info.key, own.encrypts};
  const std::string request = Writer().put(purpose).put(roster.rank).bytes() + details;
  if (local) {
    Descriptor socket = co_await connect_local(reactor, info.local_name, deadline);
    Connection connection =
        co_await Connection::dialed(reactor, std::move(socket), identity, deadline);
    co_await connection.send(request, deadline);
    co_return connection;
  }
  const Endpoint endpoint = as_seen(info.endpoint, roster.shares_host(peer));
  DialOptions options{network_has_worked ? silence_seconds : first_silence_seconds};
  // Such as a container bridge's, which leads back to this host.
  if (!roster.shares_host(peer)) options.doubtful = own.endpoint.addresses;
  const Deadline patience = after(own.peer_timeout, running_now());
  for (int attempt = 1;; ++attempt) {
    try {
      Connection connection =
          co_await Connection::dial(reactor, endpoint, identity, deadline, options);
      co_await connection.send(request, deadline);
      fail_after_silence(connection.socket(), own.peer_timeout);
      co_return connection;
    } catch (const Interrupted&) {
      const bool is_hopeless =
          network_has_worked ? running_now() >= patience : attempt >= first_attempts;
      if (is_hopeless || Clock::now() >= deadline || errors.is_lost(peer)) throw;
    }
    co_await reactor.sleep(std::min(deadline, after(std::min(0.002 * attempt * attempt, 0.2))));
  }
}

void ControlContext::expect_answers(const Connection& connection) {
  fail_after_silence(connection.socket(), silence_seconds);
}

MendingTerms ControlContext::mending_terms(int peer, std::string_view what) const {
  return {as_seen(roster.peers[peer].endpoint, roster.shares_host(peer)),
          roster.peers[roster.rank].peer_timeout,
          fmt::format("rank {}'s {} to {}", roster.rank, what, roster.describe(peer))};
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
