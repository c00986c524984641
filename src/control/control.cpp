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

Control::Control(Roster roster, Presence presence, std::string name,
                 std::vector<const Transport*> transports, const LinkTerms& terms,
                 Deadline deadline)
    : exchange(std::move(roster), std::move(name)),
      broker(exchange, std::move(transports), terms),
      inquiry(exchange, recorder),
      connection_broker(exchange),
      regroup(exchange, inquiry),
      presence_(std::move(presence)),
      peer_timeout_(terms.settings->peer_timeout) {
  if (exchange.roster.size() > 1) {
    exchange.reactor.spawn(accept_all(presence_.tcp));
    exchange.reactor.spawn(accept_all(presence_.local));
    exchange.reactor.spawn(serve_status(exchange, inquiry, recorder));
    exchange.reactor.finish(call_neighbours(deadline));
  }
  thread_ = start_thread("ringlet-control", [this] { serve(); });
}

Control::~Control() {
  exchange.reactor.stop();
  thread_.join();
  exchange.reactor.cancel_all();
}

void Control::serve() {
  try {
    exchange.reactor.run();
  } catch (...) {
    exchange.fail_here(current_error());
  }
}

Task<> Control::accept_all(const Descriptor& listener) {
  const Identity self{exchange.roster.secret, exchange.roster.rank};
  const std::function<Task<>(Connection)> admit = [this](Connection caller) {
    return dispatch(std::move(caller));
  };
  try {
    co_await accept_connections(exchange.reactor, listener, self, admit);
  } catch (...) {
    exchange.fail_here(current_error());
  }
}

Task<> Control::dispatch(Connection connection) {
  const std::string bytes =
      co_await connection.receive(after(greeting_seconds), 2 * Connection::small_message);
  Reader request(bytes);
  const auto purpose = request.get<Purpose>();
  const int peer = request.get_between(0, exchange.roster.size() - 1);
  if (purpose == Purpose::mesh) {
    connection.send_now("");
    co_await exchange.join_mesh(std::move(connection), peer, peer_timeout_);
  } else if (purpose == Purpose::link) {
    co_await broker.answer(std::move(connection), peer, request);
  } else if (purpose == Purpose::inquiry) {
    co_await inquiry.answer(std::move(connection), request);
  } else if (purpose == Purpose::handshake) {
    connection_broker.answer(std::move(connection), peer, request);
  } else if (purpose == Purpose::regroup) {
    co_await regroup.answer(std::move(connection), peer, request);
  }
}

Task<> Control::call_neighbours(Deadline deadline) {
  const Roster& roster = exchange.roster;
  std::list<Task<>> calls;
  for (int distance = 1; distance < roster.size(); distance *= 2) {
    calls.push_back(call_neighbour((roster.rank + distance) % roster.size(), deadline));
  }
  for (Task<>& call : calls) co_await call;
}

Task<> Control::call_neighbour(int peer, Deadline deadline) {
  const bool local = exchange.roster.shares_host(peer);
  const std::string nothing;
  try {
    Connection connection = co_await exchange.call(peer, local, Purpose::mesh, nothing, deadline);
    // Until it has answered, it might leave without a goodbye on this connection.
    co_await connection.receive(deadline);
    exchange.reactor.spawn(exchange.join_mesh(std::move(connection), peer, peer_timeout_));
  } catch (const Error& error) {
    // It may have had nothing to do, and left. A call that needs it will say so.
    log(RINGLET_LOG_INFO, "rank {} has no control connection to rank {}: {}", exchange.roster.rank,
        peer, error.what());
  }
}

}  // namespace ringlet::core
