// Connection::dial: a race between an endpoint's addresses.
#include <algorithm>

#include "base/text.hpp"
#include "net/connection.hpp"

namespace ringlet::core {
namespace {

// How long an address has to itself before the next is tried beside it, and how long in all.
constexpr double head_start_seconds = 0.25;
constexpr double connect_seconds = 20;

struct Race {
  std::uint16_t port;
  Identity listener;
  Deadline deadline;
  const DialOptions& options;

  std::optional<Connection> winner;
  std::vector<std::string> reasons;
  ringlet_result_t code = RINGLET_ERROR_PEER;
  std::size_t refusals = 0;
  bool is_gone = false;
};

Task<> attempt(Reactor& reactor, Race& race, Address address, std::optional<Address> from) {
  const double silence = race.options.silence_seconds;
  const Deadline limit = std::min(race.deadline, after(silence > 0 ? silence : connect_seconds));
  try {
    Descriptor socket = co_await connect_tcp(reactor, address, race.port, limit, from);
    if (silence > 0) fail_after_silence(socket, silence);
    Connection connection =
        co_await Connection::dialed(reactor, std::move(socket), race.listener, race.deadline);
    if (!race.winner) race.winner = std::move(connection);
    reactor.notify(&race);
  } catch (const Gone& error) {
    reactor.notify(&race);
    ++race.refusals;
    // Only a refusal can be a stranger's. The other answer is that of a Ringlet on the right port.
    race.is_gone |= std::string_view(error.what()).starts_with(connection_closed) ||
                    std::ranges::count(race.options.doubtful, address) == 0;
    race.reasons.push_back(fmt::format("{}: {}", with_port(address, race.port), error.what()));
  } catch (...) {
    reactor.notify(&race);  // first, because what follows may run out of memory
    const Error error = current_error();
    if (error.code() != RINGLET_ERROR_PEER) race.code = error.code();
    race.reasons.push_back(fmt::format("{}: {}", with_port(address, race.port), error.what()));
  }
}

}  // namespace

Task<Connection> Connection::dial(Reactor& reactor, Endpoint endpoint, Identity listener,
                                  Deadline deadline) {
  return dial(reactor, std::move(endpoint), listener, deadline, {});
}

Task<Connection> Connection::dial(Reactor& reactor, Endpoint endpoint, Identity listener,
                                  Deadline deadline, DialOptions options) {
  std::vector<Address>& addresses = endpoint.addresses;
  if (options.first) addresses.insert(addresses.begin(), options.first->to);
  const std::size_t count = addresses.size();
  if (count == 0) throw Gone("it is on another host and listens on loopback only");
  Race race{endpoint.port, listener, deadline, options};
  std::list<Task<>> attempts;
  while (!race.winner && race.reasons.size() < count) {
    if (attempts.size() < count) {
      std::optional<Address> from;
      if (attempts.empty() && options.first) from = options.first->from;
      attempts.push_back(attempt(reactor, race, addresses[attempts.size()], from));
      if (attempts.back().await_ready()) {
        attempts.back().await_resume();  // throws if it could not note its failure
        continue;
      }
    }
    co_await reactor.wait_for(&race, attempts.size() < count ? after(head_start_seconds) : never);
    for (Task<>& each : attempts) {
      if (each.await_ready()) each.await_resume();
    }
  }
  if (race.winner) co_return std::move(*race.winner);
  race.reasons.erase(std::unique(race.reasons.begin(), race.reasons.end()), race.reasons.end());
  const std::string reasons = join(race.reasons, "; ");
  if (race.code != RINGLET_ERROR_PEER) throw Error(race.code, reasons);
  if (race.is_gone || race.refusals == count) throw Gone(reasons);
  throw Interrupted(reasons);
}

}  // namespace ringlet::core
