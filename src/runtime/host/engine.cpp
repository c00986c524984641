#include "runtime/host/engine.hpp"

#include "base/log.hpp"

namespace ringlet::core {
namespace {

// So that one operation times out even while others keep the driver from sleeping.
constexpr std::uint32_t passes_per_tending = 4096;

}  // namespace

Engine::Engine(const Services& services, LinkBroker& broker, const Doorbell& doorbell,
               Planner planner, const HostKernels& kernels)
    : services_(services),
      doorbell_(doorbell),
      links_(broker, services.roster.size()),
      matcher_(links_, finished, services.roster.rank, planner.fabric().piece_bytes),
      executor_(services, links_, kernels, planner.fabric().piece_bytes),
      plans_(std::move(planner), services.roster.rank),
      shortcuts_(links_, plans_, kernels) {}

[[gnu::cold]] void Engine::fail_with_current_error() {
  try {
    throw;
  } catch (const Verdict& verdict) {
    services_.errors.fail(verdict);
  } catch (const Dispute& dispute) {
    halted_ = true;
    services_.watchdog.dispute(dispute.peer, dispute);
  } catch (const Withdrawn& withdrawn) {
    halted_ = true;
    services_.watchdog.lose({"a call", 0, withdrawn.peer});
  } catch (...) {
    services_.errors.fail_here(current_error());
  }
}

Operation& Engine::take_finished() {
  Operation& operation = finished.pop();
  services_.watchdog.forget(operation);
  if (trace) trace->add(operation, algorithm());
  return operation;
}

void Engine::start(Operation& operation) {
  if (trace) operation.began = Clock::now();
  // After a failure it only waits in line to be failed.
  if (!operation.call.is_point_to_point() || halted_ || services_.errors.failed()) {
    return collectives_.push(operation);
  }
  guarded([&] { matcher_.start(operation); });
}

bool Engine::pass() {
  links_.waits.clear();
  bool moved = !finished.empty();
  if (!services_.errors.failed() && !halted_) {
    guarded([&] {
      moved |= links_.adopt([&](LinkKey key) {
        if (key.channel == point_to_point_channel) matcher_.meet(key.peer);
      });
      if (!collectives_.empty()) moved |= advance_collectives();
      if (!matcher_.idle() && !halted_) moved |= matcher_.advance();
      if (++passes_ % passes_per_tending == 0) tend();
    });
  }
  if (services_.errors.failed() && !(collectives_.empty() && matcher_.idle())) {
    fail_all();
    moved = true;
  }
  if (moved) services_.calls.set_awaited(Waiter::engine, CallSequence::nobody);
  return moved;
}

bool Engine::advance_collectives() {
  Operation& operation = collectives_.front();
  Call& call = operation.call;
  const bool starting = !std::exchange(front_started_, true);
  if (starting && call.role == Role::note) {
    number(call);
    return finish_front();
  }
  if (starting) {
    number(call);
    Plan& plan = plans_.find(call);
    note_algorithm(plan.algorithm->name);
    executor_.start(operation, plan);
  }
  const bool moved = executor_.advance();
  if (services_.errors.failed()) return true;
  return executor_.finished() ? finish_front() : moved;
}

void Engine::number(Call& call) {
  call.signature.call = services_.calls.record(call.signature, call.label);
}

void Engine::resume(Operation& operation, const HeadStart& head_start) {
  start(operation);
  if (head_start.plan == nullptr) return;
  front_started_ = true;
  guarded([&] { executor_.start(operation, *head_start.plan); });
  executor_.skip(head_start.steps);
}

bool Engine::note_at_once(Call call) {
  if (!collectives_.empty() || trace) return false;
  number(call);
  return true;
}

bool Engine::finish_front() {
  finished.push(collectives_.pop());
  front_started_ = false;
  return true;
}

Deadline Engine::tend() {
  const Deadline now = Clock::now();
  Deadline next = never;
  int awaited = CallSequence::nobody;
  for (Operation* operation : matcher_.pending()) {
    const int peer =
        operation->call.peer == RINGLET_ANY_SOURCE ? CallSequence::nobody : operation->call.peer;
    next = std::min(next, services_.watchdog.tend(*operation, peer, now));
    if (awaited == CallSequence::nobody && peer != services_.roster.rank) awaited = peer;
  }
  // The executor's waits come first.
  if (front_started_ && !links_.waits.empty() &&
      links_.waits[0].operation == &collectives_.front()) {
    awaited = links_.waits[0].peer;
    next = std::min(next, services_.watchdog.tend(collectives_.front(), awaited, now));
  }
  services_.calls.set_awaited(Waiter::engine, awaited);
  return next;
}

Deadline Engine::arm(std::vector<pollfd>& descriptors) {
  Deadline next = never;
  armed_.clear();
  first_descriptor_ = descriptors.size();
  descriptors.push_back(doorbell_.watch());
  guarded([&] {
    if (!halted_) next = tend();
    for (const Wait& wait : links_.waits) {
      const bool closed = wait.link != nullptr && wait.link->closed();
      if (closed && wait.operation != nullptr) services_.watchdog.lose(*wait.operation, wait.peer);
      armed_.push_back({closed ? nullptr : wait.link});
      if (armed_.back().link != nullptr) descriptors.push_back(wait.link->arm(wait.interests));
    }
  });
  return next;
}

void Engine::disarm(const std::vector<pollfd>& descriptors) {
  auto descriptor = descriptors.begin() + static_cast<std::ptrdiff_t>(first_descriptor_);
  if (descriptor->revents != 0) doorbell_.clear();
  guarded([&] {
    for (const Wait& wait : armed_) {
      if (wait.link != nullptr) wait.link->disarm((++descriptor)->revents);
    }
  });
}

void Engine::fail_all() {
  try {
    if (!std::exchange(abandoned_, true)) links_.abandon();
  } catch (const Error& error) {
    log(RINGLET_LOG_ERROR, "a peer may still write the failed call's output: {}", error.what());
  }
  links_.waits.clear();
  OperationQueue succeeded;
  finished.move_to(succeeded);
  collectives_.move_to(finished);
  front_started_ = false;
  matcher_.drop_all();
  finished.for_each([&](Operation& operation) { operation.error = services_.errors.error(); });
  succeeded.move_to(finished);
}

}  // namespace ringlet::core
