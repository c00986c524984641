#include "runtime/gpu/handshakes.hpp"

namespace ringlet::core {
namespace {

constexpr double poll_seconds = 0.001;
constexpr double check_seconds = 0.4;

Task<> meet(Reactor& reactor, Control& control, Device& device, const Agenda& agenda, int peer) {
  const Stall stall{agenda.what, 0, peer};
  control.connection_broker.request(peer, agenda.topic);
  std::optional<Connection> connection;
  for (Deadline check = after(check_seconds);;) {
    connection = control.connection_broker.take(peer, agenda.topic, reactor);
    if (connection) break;
    if (Clock::now() >= check) {
      control.inquiry.lose_if_gone(stall, [] { return true; });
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
    if (error.code() == RINGLET_ERROR_PEER) control.inquiry.lose(stall);
    if (error.code() != RINGLET_ERROR_PEER) control.exchange.fail_here(error);
  }
  co_await reactor.sleep(never);
}

Task<> supervise(Reactor& reactor, Control& control, Device& device, const Agenda& agenda) {
  std::map<int, Task<>> open;
  for (const int peer : agenda.peers)
    open.emplace(peer, meet(reactor, control, device, agenda, peer));
  for (Deadline deadline = after(agenda.timeout); !control.exchange.failed();) {
    std::erase_if(open, [](const auto& entry) { return entry.second.await_ready(); });
    if (open.empty()) break;
    control.exchange.fail_if_mourning();
    const int awaited = open.begin()->first;
    control.recorder.set_awaited(Waiter::first_use, awaited);
    if (Clock::now() >= deadline) {
      control.inquiry.time_out({agenda.what, 0, awaited}, agenda.timeout);
      deadline = never;
    }
    co_await poll_again(reactor);
  }
  control.recorder.set_awaited(Waiter::first_use, Recorder::nobody);
}

}  // namespace

Reactor::Wait poll_again(Reactor& reactor) { return reactor.sleep(after(poll_seconds)); }

void run_handshakes(Control& control, Device& device, const Agenda& agenda) {
  if (agenda.peers.empty()) return;
  Reactor reactor;
  reactor.finish(supervise(reactor, control, device, agenda));
  control.exchange.throw_if_failed();
}

}  // namespace ringlet::core
