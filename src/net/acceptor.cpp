#include "net/acceptor.hpp"

#include "base/error.hpp"
#include "base/log.hpp"

namespace ringlet::core {
namespace {

constexpr std::size_t most_unproved = 128;
// A caller has the long time, or the short one while others wait for its place.
constexpr double long_seconds = 60;
constexpr double short_seconds = 2;

struct Caller {
  Deadline arrival;
  Task<> check;
};

Task<> check(Reactor& reactor, Descriptor socket, Identity identity,
             const std::function<Task<>(Connection)>& admit, bool* other_protocol) {
  try {
    Connection connection =
        co_await Connection::accepted(reactor, std::move(socket), identity, after(long_seconds));
    reactor.spawn(admit(std::move(connection)));
  } catch (const Error& error) {
    if (other_protocol != nullptr && std::string_view(error.what()).starts_with(other_version))
      *other_protocol = true;
    log(RINGLET_LOG_DEBUG, "turned a caller away: {}", error.what());
  }
}

}  // namespace

Task<> accept_connections(Reactor& reactor, const Descriptor& listener, Identity identity,
                          std::function<Task<>(Connection)> admit, bool* other_protocol) {
  std::list<Caller> callers;
  while (true) {
    callers.remove_if([](const Caller& caller) { return caller.check.await_ready(); });
    if (callers.size() < most_unproved) {
      Descriptor socket = co_await accept_next(reactor, listener);
      callers.push_back(
          {Clock::now(), check(reactor, std::move(socket), identity, admit, other_protocol)});
    } else if (Clock::now() >= after(short_seconds, callers.front().arrival)) {
      callers.pop_front();
    } else {
      co_await reactor.sleep(after(0.002));
    }
  }
}

}  // namespace ringlet::core
