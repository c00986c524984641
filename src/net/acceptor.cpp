#include "net/acceptor.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <list>

#include "base/log.hpp"

namespace ringlet::core {
namespace {

constexpr std::ptrdiff_t most_unproved = 112;
// A caller has the long time, or the short one while others wait for its place.
constexpr double long_seconds = 60;
constexpr double short_seconds = 2;
constexpr double retry_seconds = 0.002;
constexpr double refill_seconds = 0.01;
constexpr double fault_seconds = 1;

struct Unproved {
  Deadline arrival = Clock::now();
  std::optional<Error> shortage;
  std::uint64_t key = 0;
  // It waits for this process to learn the identity that it named. That is no stranger's doing.
  bool held_up = false;
  std::optional<Task<>> check;
};

Task<Identity> identify(const Admission& admission, Unproved& caller, std::uint64_t key) {
  caller.key = key;
  caller.held_up = true;
  const Identity identity = co_await admission.find_identity(key);
  caller.held_up = false;
  co_return identity;
}

Task<> check(Reactor& reactor, Descriptor socket, const Admission& admission, Unproved& caller) {
  try {
    const FindIdentity find = [&](std::uint64_t key) { return identify(admission, caller, key); };
    Connection connection =
        co_await Connection::accepted_as(reactor, std::move(socket), find, after(long_seconds));
    admission.admit({std::move(connection), caller.key, caller.shortage});
  } catch (const Error& error) {
    if (admission.on_other_version && std::string_view(error.what()).starts_with(other_version))
      admission.on_other_version();
    log(RINGLET_LOG_DEBUG, "turned a caller away: {}", error.what());
  }
}

Task<> make_room(Reactor& reactor, std::list<Unproved>& callers, const Admission& admission) {
  while (true) {
    callers.remove_if(
        [](const Unproved& each) { return !each.check || each.check->await_ready(); });
    const std::ptrdiff_t unproved = std::ranges::count(callers, false, &Unproved::held_up);
    if (unproved + (admission.held ? admission.held() : 0) < most_unproved) co_return;
    const auto oldest = std::ranges::find(callers, false, &Unproved::held_up);
    if (unproved > 0 && Clock::now() >= after(short_seconds, oldest->arrival)) {
      callers.erase(oldest);
    } else {
      co_await reactor.sleep(after(retry_seconds));
    }
  }
}

// Takes the reserve descriptor again if it was given up, or says why it cannot.
std::optional<Error> refill(Descriptor& reserve) {
  if (!reserve) reserve = Descriptor(eventfd(0, EFD_CLOEXEC));
  if (reserve) return std::nullopt;
  const std::string reason = system_reason(errno);
  return Error(RINGLET_ERROR_SYSTEM, "cannot accept a connection: " + reason);
}

}  // namespace

Task<> accept_connections(Reactor& reactor, const Descriptor& listener, Admission admission) {
  std::list<Unproved> callers;
  Descriptor reserve(eventfd(0, EFD_CLOEXEC));
  Deadline report = never;
  while (true) {
    try {
      co_await make_room(reactor, callers, admission);
      // The caller who got the reserve may soon give it back.
      while (!reserve) {
        const bool has_caller =
            co_await reactor.ready(listener.get(), POLLIN, after(refill_seconds));
        if (has_caller) break;
        refill(reserve);
      }
      Descriptor socket = co_await accept_next(reactor, listener);
      Unproved& caller = callers.emplace_back();
      caller.shortage = refill(reserve);
      caller.check.emplace(check(reactor, std::move(socket), admission, caller));
      report = never;
      continue;
    } catch (...) {
      report = std::min(report, after(fault_seconds));
      if (Clock::now() >= report && admission.on_fault) admission.on_fault(current_error());
    }
    const bool had_reserve = static_cast<bool>(std::exchange(reserve, {}));
    if (!had_reserve) co_await reactor.sleep(after(retry_seconds));
  }
}

}  // namespace ringlet::core
