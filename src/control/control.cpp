#include "control/control.hpp"

#include "base/log.hpp"
#include "base/thread.hpp"
#include "control/status_server.hpp"
#include "net/acceptor.hpp"

namespace ringlet::core {
namespace {

// For a caller to say what it wants.
constexpr double greeting_seconds = 60;

}  // namespace

Control::Control(const Roster& roster, ErrorState& errors, const CallSequence& calls,
                 Presence presence, std::vector<const Transport*> transports,
                 const LinkTerms& terms, Deadline deadline)
    : exchange_(roster, errors),
      links_(exchange_, std::move(transports), terms),
      inquiry_(exchange_, calls),
      connections_(exchange_),
      regroup_(exchange_, inquiry_),
      presence_(std::move(presence)),
      peer_timeout_(terms.settings->peer_timeout) {
  if (exchange_.roster.size() > 1) {
    exchange_.reactor.spawn(accept_all(presence_.tcp));
    exchange_.reactor.spawn(accept_all(presence_.local));
    exchange_.reactor.spawn(serve_status(exchange_, inquiry_, calls));
    exchange_.reactor.finish(call_neighbours(deadline));
  }
  thread_ = start_thread("ringlet-control", [this] { serve(); });
}

Control::~Control() {
  exchange_.reactor.stop();
  thread_.join();
  exchange_.reactor.cancel_all();
}

void Control::serve() {
  try {
    exchange_.reactor.run();
  } catch (...) {
    exchange_.errors.fail_here(current_error());
  }
}

Task<> Control::accept_all(const Descriptor& listener) {
  const Identity self{exchange_.roster.secret, exchange_.roster.rank};
  const std::function<Task<>(Connection)> admit = [this](Connection caller) {
    return dispatch(std::move(caller));
  };
  try {
    co_await accept_connections(exchange_.reactor, listener, self, admit);
  } catch (...) {
    exchange_.errors.fail_here(current_error());
  }
}

Task<> Control::dispatch(Connection connection) {
  const std::string bytes =
      co_await connection.receive(after(greeting_seconds), 2 * Connection::small_message);
  Reader request(bytes);
  const auto purpose = request.get<Purpose>();
  const int peer = request.get_between(0, exchange_.roster.size() - 1);
  if (purpose == Purpose::mesh) {
    connection.send_now("");
    co_await exchange_.join_mesh(std::move(connection), peer, peer_timeout_);
  } else if (purpose == Purpose::link) {
    co_await links_.answer(std::move(connection), peer, request);
  } else if (purpose == Purpose::inquiry) {
    co_await inquiry_.answer(std::move(connection), request);
  } else if (purpose == Purpose::handshake) {
    connections_.answer(std::move(connection), peer, request);
  } else if (purpose == Purpose::regroup) {
    co_await regroup_.answer(std::move(connection), peer, request);
  }
}

Task<> Control::call_neighbours(Deadline deadline) {
  const Roster& roster = exchange_.roster;
  std::list<Task<>> calls;
  for (int distance = 1; distance < roster.size(); distance *= 2) {
    calls.push_back(call_neighbour((roster.rank + distance) % roster.size(), deadline));
  }
  for (Task<>& call : calls) co_await call;
}

Task<> Control::call_neighbour(int peer, Deadline deadline) {
  const bool local = exchange_.roster.shares_host(peer);
  const std::string nothing;
  try {
    Connection connection = co_await exchange_.call(peer, local, Purpose::mesh, nothing, deadline);
    // Until it has answered, it might leave without a goodbye on this connection.
    co_await connection.receive(deadline);
    exchange_.reactor.spawn(exchange_.join_mesh(std::move(connection), peer, peer_timeout_));
  } catch (const Error& error) {
    // It may have had nothing to do, and left. A call that needs it will say so.
    log(RINGLET_LOG_INFO, "rank {} has no control connection to rank {}: {}", exchange_.roster.rank,
        peer, error.what());
  }
}

}  // namespace ringlet::core
