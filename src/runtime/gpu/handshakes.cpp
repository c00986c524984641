#include "runtime/gpu/handshakes.hpp"

namespace ringlet::core {
namespace {

constexpr double poll_seconds = 0.001;
constexpr double check_seconds = 0.4;

Task<> meet(Reactor& reactor, const Services& services, ConnectionBroker& connections,
            Device& device, const Agenda& agenda, int peer) {
  const Stall stall{agenda.what, 0, peer};
  connections.request(peer, agenda.topic);
  std::optional<Connection> connection;
  for (Deadline check = after(check_seconds);;) {
    connection = connections.take(peer, agenda.topic, reactor);
    if (connection) break;
    if (Clock::now() >= check) {
      services.watchdog.lose_if_gone(stall);
      check = after(check_seconds);
    }
    co_await poll_again(reactor);
  }
  try {
    const std::string terms = agenda.terms(peer);
    Handshake handshake = co_await Handshake::open(std::move(*connection), device, terms);
    co_await agenda.business(reactor, handshake, peer);
    co_return;
  } catch (...) {
    const Error error = current_error();
    if (error.code() == RINGLET_ERROR_PEER) services.watchdog.lose(stall);
    if (error.code() != RINGLET_ERROR_PEER) services.errors.fail_here(error);
  }
  co_await reactor.sleep(never);
}

Task<> supervise(Reactor& reactor, const Services& services, ConnectionBroker& connections,
                 Device& device, const Agenda& agenda) {
  std::map<int, Task<>> open;
  for (const int peer : agenda.peers)
    open.emplace(peer, meet(reactor, services, connections, device, agenda, peer));
  for (Deadline deadline = after(agenda.timeout); !services.errors.failed();) {
    std::erase_if(open, [](const auto& entry) { return entry.second.await_ready(); });
    if (open.empty()) break;
    services.errors.fail_if_any_died();
    const int awaited = open.begin()->first;
    services.calls.set_awaited(Waiter::first_use, awaited);
    if (Clock::now() >= deadline) {
      services.watchdog.time_out({agenda.what, 0, awaited}, agenda.timeout);
      deadline = never;
    }
    co_await poll_again(reactor);
  }
  services.calls.set_awaited(Waiter::first_use, CallSequence::nobody);
}

}  // namespace

bool may_map(const Handshake& handshake, const Settings& settings) {
  const std::vector<std::string>& names = settings.transports;
  return handshake.same_process() ? allows(names, within_process)
                                  : allows(names, by_descriptor) || allows(names, by_handle);
}

Reactor::Wait poll_again(Reactor& reactor) { return reactor.sleep(after(poll_seconds)); }

void run_handshakes(const Services& services, ConnectionBroker& connections, Device& device,
                    const Agenda& agenda) {
  if (agenda.peers.empty()) return;
  Reactor reactor;
  reactor.finish(supervise(reactor, services, connections, device, agenda));
  services.errors.throw_if_failed();
}

}  // namespace ringlet::core
