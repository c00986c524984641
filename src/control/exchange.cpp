#include "control/exchange.hpp"

#include "base/log.hpp"
#include "base/text.hpp"

namespace ringlet::core {
namespace {

// A dead rank's host refuses the call at once, so only a slow rank takes this long.
constexpr double sign_of_life_seconds = 0.5;

}  // namespace

Exchange::Exchange(const Roster& members, ErrorState& error_state)
    : roster(members), errors(error_state) {
  errors.connect([this](const Notice& notice) { mesh_.spread(notice); },
                 [this] { doorbell.ring(); });
}

Exchange::~Exchange() { errors.connect(nullptr, nullptr); }

Task<Connection> Exchange::call(int peer, bool local, Purpose purpose, std::string details,
                                Deadline deadline) {
  const PeerInfo& info = roster.peers[peer];
  const Identity identity{roster.secret, peer};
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

Task<bool> Exchange::answers(int peer) {
  const std::string details = Writer().put(std::uint32_t{0}).bytes();
  try {
    co_await call(peer, roster.shares_host(peer), Purpose::inquiry, details,
                  after(sign_of_life_seconds));
  } catch (const Error&) {
    co_return false;
  }
  co_return true;
}

Task<> Exchange::join_mesh(Connection connection, int peer, double peer_timeout) {
  if (!roster.shares_host(peer)) fail_after_silence(connection.socket(), peer_timeout);
  const std::function<void(const Notice&)> heard = [this](const Notice& notice) {
    errors.hear(notice);
  };
  const std::optional<std::string> loss =
      co_await mesh_.listen(std::move(connection), roster.size(), heard);
  if (!loss) co_return;
  std::string fate = fmt::format("is cut off: its host has not answered rank {} for {:g} s ({})",
                                 roster.rank, peer_timeout, *loss);
  if (*loss == connection_closed) {
    const bool alive = co_await answers(peer);
    fate = alive ? fmt::format("is alive, but its connection to rank {} was cut", roster.rank)
                 : "died";
  }
  errors.note_death({RINGLET_ERROR_PEER, fmt::format("{} {}", roster.describe(peer), fate),
                     std::vector(1, peer)});
}

}  // namespace ringlet::core
