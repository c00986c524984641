#include "runtime/host/engine.hpp"

#include "base/log.hpp"
#include "runtime/common/mismatch.hpp"
#include "runtime/common/spin_wait.hpp"

namespace ringlet::core {
namespace {

// So that one operation times out even while others keep the driver from sleeping.
constexpr std::uint32_t passes_per_tending = 4096;

// With more pending messages than this, looking them over may take only a twentieth of the time.
constexpr std::size_t many_messages = 64;
constexpr int rests_per_scan = 20;

}  // namespace

Engine::Engine(const Services& services, LinkBroker& broker, const Doorbell& doorbell,
               Planner planner, const HostKernels& kernels, bool is_pair, bool crowded)
    : services_(services),
      doorbell_(doorbell),
      links_(broker, services.roster.size()),
      plans_(std::move(planner), services.roster.rank),
      matcher_(links_, finished, services.roster.rank, plans_.fabric().piece_bytes),
      executor_(links_, plans_, kernels, is_pair, &services.finite),
      turns_in_flight_(SpinWait::turns_in_flight(crowded)),
      closed_for_messages_(services.roster.size()) {}

template <typename Action>
void Engine::guarded(Action action) {
  try {
    action();
  } catch (...) {
    fail_with_current_error(collectives_.empty() ? nullptr : &collectives_.front().call);
  }
}

[[gnu::cold]] void Engine::fail_with_current_error(const Call* collective) {
  halted_ = true;
  try {
    try {
      throw;
    } catch (const WrongFrame& frame) {
      reject(frame, collective != nullptr ? collective->label : "");
    } catch (const Withdrawn& withdrawn) {
      services_.watchdog.lose({"a call", 0, withdrawn.peer});
    }
  } catch (const Verdict& verdict) {
    if (verdict.code() != RINGLET_ERROR_MISMATCH || verdict.ranks().size() != 2)
      return services_.errors.fail(verdict);
    const int peer = verdict.ranks()[0] + verdict.ranks()[1] - services_.roster.rank;
    services_.watchdog.fail_with_last_calls(peer, 0, verdict);
  } catch (...) {
    services_.errors.fail_here(current_error());
  }
}

void Engine::reject(const WrongFrame& frame, std::string_view label) {
  const Error error =
      collective_mismatch({services_.roster.rank, frame.expected, frame.peer, frame.got, label},
                          services_.calls.find(frame.got.call));
  if (frame.got.label == frame.expected.label && frame.got.call == frame.expected.call)
    return services_.watchdog.fail_with_last_calls(frame.peer, frame.got.call, error);
  // Only the peer can spell its label, or say what it called if its frame is of another call.
  services_.watchdog.dispute(frame.peer, error);
}

Operation& Engine::take_finished() {
  Operation& operation = finished.pop();
  services_.watchdog.forget(operation);
  if (operation.call.is_point_to_point() && !operation.call.is_internal && !operation.error)
    services_.counters.count(operation.bytes);
  if (services_.trace != nullptr)
    guarded([&] { services_.trace->add(operation, services_.calls.algorithm()); });
  return operation;
}

void Engine::start(Operation& operation) {
  if (services_.trace != nullptr) operation.began = Clock::now();
  // After a failure it only waits in line to be failed.
  if (!operation.call.is_point_to_point() || halted_ || services_.errors.failed()) {
    return collectives_.push(operation);
  }
  guarded([&] { matcher_.start(operation); });
  if (operation.error) operation.error = services_.errors.error();  // which names the rank
}

bool Engine::pass() {
  links_.waits.clear();
  bool moved = !finished.empty();
  // After a failure, calls that have begun get one more pass. A peer that completed one and only
  // then failed has sent all that it needs.
  const bool failed = services_.errors.failed();
  if (!halted_) {
    guarded([&] {
      moved |= links_.adopt([&](LinkKey key) {
        if (key.channel == point_to_point_channel) matcher_.meet(key.peer);
      });
      if (!collectives_.empty() && (front_started_ || !failed)) moved |= advance_collectives();
      if (!matcher_.idle()) moved |= matcher_.advance();
      if (++passes_ % passes_per_tending == 0) tend();
    });
  }
  if ((failed || (halted_ && services_.errors.failed())) &&
      !(collectives_.empty() && matcher_.idle())) {
    fail_all();
    moved = true;
  }
  if (moved) services_.calls.set_awaited(Waiter::engine, CallSequence::nobody);
  return moved;
}

// Out of line, since `begin` is inlined into every small call.
[[gnu::noinline]] std::size_t Engine::uneven_bytes(const Call& call) const {
  return call.bytes(services_.roster.size());
}

[[gnu::noinline]] bool Engine::advance_waiting(const Call& call, Polling polling) {
  Counters& counters = services_.counters;
  // A wait ends where the turn that does some work begins. In a quick call that work takes little
  // longer than reading the clock, so it counts as part of the wait.
  const Deadline turn = counters.is_waiting() && !front_is_estimated_ ? Clock::now() : never;
  const bool moved = executor_.advance(call, polling);
  if (!moved) return false;
  fruitless_turns_ = 0;
  if (turn != never) {
    counters.end_wait(turn);
  } else if (counters.is_waiting() && !executor_.finished() && !is_held_up()) {
    counters.end_wait(Clock::now());
  }
  return true;
}

// For a collective that is held up, as it may be even after a turn that did some work where ranks
// share processors. Gives the time, if it has read the clock.
Deadline Engine::note_wait() {
  const int peer = links_.waits[0].peer;
  if (services_.counters.is_waiting_for(peer)) return never;
  const Deadline now = Clock::now();
  services_.counters.wait_for(peer, now);
  return now;
}

bool Engine::advance_collectives() {
  Call& call = collectives_.front().call;
  if (!front_started_) begin(call);
  const bool moved = advance(call, Polling::all_ports);
  if (!executor_.finished()) {
    if (is_held_up()) note_wait();
    return moved;
  }
  services_.counters.end_collective();
  finished.push(collectives_.pop());
  front_started_ = false;
  return true;
}

void Engine::end_standing_calls() {
  guarded([&] { matcher_.cancel_standing_receives(); });
  collectives_.for_each([](Operation& operation) { operation.is_timed = true; });
  for (Operation* operation : matcher_.pending()) operation->is_timed = true;
}

// The running collective, if it has a timeout. It gets one as soon as it holds up another that has.
Operation* Engine::timed_collective() {
  if (collectives_.empty()) return nullptr;
  Operation& front = collectives_.front();
  for (const Operation* at = front.next; at != nullptr && !front.is_timed; at = at->next) {
    if (at->is_timed) front.is_timed = true;
  }
  return front.is_timed ? &front : nullptr;
}

Deadline Engine::tend() {
  const Deadline now = Clock::now();
  Deadline next = tend_messages(now);
  int awaited = awaited_by_messages_;
  // The executor's waits come first.
  if (!links_.waits.empty() && links_.waits[0].of_collective && timed_collective() != nullptr) {
    awaited = links_.waits[0].peer;
    next = std::min(next, services_.watchdog.tend(collectives_.front(), awaited, now));
  }
  services_.calls.set_awaited(Waiter::engine, awaited);
  return next;
}

Deadline Engine::tend_messages(Deadline now) {
  if (matcher_.pending().size() > many_messages && now < next_message_scan_)
    return next_message_scan_;
  Deadline next = never;
  bool warned = false;
  awaited_by_messages_ = CallSequence::nobody;
  for (Operation* operation : matcher_.pending()) {
    if (!operation->is_timed) continue;
    const bool from_any = operation->call.peer == RINGLET_ANY_SOURCE;
    const int peer = from_any ? CallSequence::nobody : operation->call.peer;
    matcher_.seek(operation->call.peer);
    if (!from_any && closed_for_messages_[peer]) services_.watchdog.lose(*operation, peer);
    // One warning, and one error, speak for all the messages that are pending.
    operation->stall.warned |= warned;
    next = std::min(next, services_.watchdog.tend(*operation, peer, now));
    warned = operation->stall.warned;
    if (awaited_by_messages_ == CallSequence::nobody && peer != services_.roster.rank)
      awaited_by_messages_ = peer;
    if (operation->stall.condemned) break;
  }
  next_message_scan_ = now + rests_per_scan * (Clock::now() - now);
  return next;
}

Deadline Engine::arm(PollSet& descriptors) {
  Deadline next = never;
  armed_.clear();
  fruitless_turns_ = turns_in_flight_;  // a sleep is always a wait
  waits_when_armed_ = links_.waits.size();
  guarded([&] {
    // Once a link is armed, nothing may keep it from being disarmed.
    armed_.reserve(links_.waits.size());
    descriptors.add(doorbell_.watch());
    for (const Wait& wait : links_.waits) {
      if (wait.link == nullptr) continue;
      if (const std::optional<pollfd> descriptor = wait.link->arm(wait.interests)) {
        armed_.emplace_back(wait.link, descriptor->fd);
        descriptors.add(*descriptor);
      } else if (!wait.of_collective) {
        closed_for_messages_[wait.peer] = true;
      } else if (Operation* collective = timed_collective()) {
        services_.watchdog.lose(*collective, wait.peer);
      }
    }
    if (!halted_) next = tend();
  });
  // A closed link may still hold messages for later receives. Only a stuck pass shows that it has
  // none.
  std::fill(closed_for_messages_.begin(), closed_for_messages_.end(), false);
  return next;
}

void Engine::disarm(const PollSet& descriptors) {
  if (descriptors.found(doorbell_.watch().fd) != 0) doorbell_.clear();
  for (const auto& armed : armed_)
    guarded([&] { armed.first->disarm(descriptors.found(armed.second)); });
}

void Engine::fail_all() {
  halted_ = true;
  try {
    if (!std::exchange(abandoned_, true)) links_.abandon();
  } catch (const Error& error) {
    log(RINGLET_LOG_ERROR, "a peer may still write the failed call's output: {}", error.what());
  }
  links_.waits.clear();
  OperationQueue succeeded;
  finished.move_to(succeeded);
  collectives_.move_to(finished);
  services_.counters.end_collective();
  front_started_ = false;
  matcher_.drop_all();
  finished.for_each([&](Operation& operation) { operation.error = services_.errors.error(); });
  succeeded.move_to(finished);
}

}  // namespace ringlet::core
