#include "control/exchange.hpp"

#include "base/log.hpp"
#include "base/text.hpp"

namespace ringlet::core {
namespace {

// A dead rank's host refuses the call at once, so only a slow rank takes this long.
constexpr double sign_of_life_seconds = 0.5;

}  // namespace

Error Exchange::named(const Error& error) const {
  return name_.empty()
             ? error
             : error.reworded(fmt::format("communicator {}: {}", quote(name_), error.what()));
}

void Exchange::fail(const Error& error) { stick(named(error)); }

void Exchange::fail_if_mourning() {
  if (mourns()) stick(*death_);
}

void Exchange::mourn(const Error& death) {
  if (mourns()) return;
  death_ = death;
  mourns_.store(true, std::memory_order_release);
  mesh_.spread({Notice::Kind::death, death});
  doorbell.ring();
}

void Exchange::fail_here(const Error& error) {
  fail({error.code(),
        fmt::format("{} failed: {}", roster.describe(roster.rank), error.what()),
        {roster.rank}});
}

void Exchange::fail_unreachable(int peer, std::string_view reasons) {
  fail_if_mourning();
  fail({RINGLET_ERROR_PEER,
        fmt::format("{} is gone, or cannot be reached from rank {}: {}", roster.describe(peer),
                    roster.rank, reasons),
        {peer}});
}

void Exchange::set_alarm(std::function<void()> alarm) {
  const std::lock_guard lock(mutex_);
  alarm_ = std::move(alarm);
  if (error_) alarm_();
}

void Exchange::stick(const Error& error) {
  {
    const std::lock_guard lock(mutex_);
    if (error_) return;
    error_ = error;
    mesh_.spread({Notice::Kind::failure, error});
    failed_.store(true, std::memory_order_release);
    if (alarm_) alarm_();
  }
  doorbell.ring();
  log(RINGLET_LOG_INFO, "rank {} fails its calls: {}", roster.rank, error.what());
}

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
    if (notice.kind == Notice::Kind::failure) stick(notice.error);
    if (notice.kind == Notice::Kind::death) mourn(notice.error);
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
  mourn(named({RINGLET_ERROR_PEER, fmt::format("{} {}", roster.describe(peer), fate),
               std::vector(1, peer)}));
}

}  // namespace ringlet::core
