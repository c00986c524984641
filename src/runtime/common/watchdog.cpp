#include "runtime/common/watchdog.hpp"

#include <numeric>

#include "base/log.hpp"
#include "base/running_time.hpp"

namespace ringlet::core {
namespace {

// A call that has waited this long is shown as waiting, and fails if a rank has died.
constexpr double stall_seconds = 0.25;
constexpr double first_comparison_seconds = 0.5;
constexpr double comparison_seconds = 1;
constexpr double warning_seconds = 60;  // or half the timeout, if that is sooner

double patience_of(const Call& call) { return std::min(warning_seconds, call.timeout / 2); }

}  // namespace

Stall Watchdog::stall_of(const Operation& operation, int peer) const {
  const Call& call = operation.call;
  const std::string text = describe(call.signature, call.label);
  if (!call.is_point_to_point() && call.on_gpu() && !call.announces) {
    // A kernel counts the calls that the GPU has run, replays included.
    return {fmt::format("GPU call #{}, {},", call.signature.call, text), calls_.latest(), peer};
  }
  if (!call.is_point_to_point()) {
    return {fmt::format("call #{}, {},", call.signature.call, text), call.signature.call, peer};
  }
  const std::string tag = call.tag == RINGLET_ANY_TAG ? "any tag" : fmt::format("tag {}", call.tag);
  return {fmt::format("{} with {}", text, tag), 0, peer};
}

Deadline Watchdog::tend(Operation& operation, int peer, Deadline now) {
  const Clock::duration suspended = time_suspended();
  const Deadline next = tend_in_running_time(operation, peer, now - suspended);
  return next == never ? never : next + suspended;
}

// A receive from any rank has no one link whose closing would end it.
void Watchdog::look_for_senders(Operation& operation, Deadline now) {
  StallState& stall = operation.stall;
  // They must have left before the last look, so that the engine has since read all that they sent.
  const Deadline last_look = after(-first_comparison_seconds, stall.next_comparison);
  stall.next_comparison = after(first_comparison_seconds, now);
  if (inquiry_.all_peers_left_at() > last_look) return inquiry_.look_for_a_peer();
  stall.condemned = true;
  std::vector<int> peers(roster_.size());
  std::iota(peers.begin(), peers.end(), 0);
  std::erase(peers, roster_.rank);
  errors_.fail({RINGLET_ERROR_PEER,
                fmt::format("{} cannot complete on rank {}: every other rank has exited or "
                            "destroyed its communicator",
                            stall_of(operation, CallSequence::nobody).what, roster_.rank),
                peers});
}

Deadline Watchdog::tend_in_running_time(Operation& operation, int peer, Deadline now) {
  StallState& stall = operation.stall;
  const Call& call = operation.call;
  if (stall.condemned) return never;
  if (stall.since == never) {
    stall.since = now;
    if (!call.is_point_to_point() || (peer == CallSequence::nobody && roster_.size() > 1))
      stall.next_comparison = after(first_comparison_seconds, now);
  }
  const Deadline stalled = after(stall_seconds, stall.since);
  if (now >= stalled) {
    errors_.fail_if_any_died();
    calls_.note_wait(&operation, stall_of(operation, peer).what, peer, stall.since,
                     call.is_point_to_point());
    stall.shown = true;
  }
  const double patience = patience_of(call);
  const Deadline warning = after(patience, stall.since);
  if (now >= warning && !std::exchange(stall.warned, true)) {
    log(RINGLET_LOG_WARNING,
        "{} has kept rank {} waiting for {} for {:g} s, and times out after {:g} s",
        stall_of(operation, peer).what, roster_.rank,
        peer == CallSequence::nobody ? "any rank" : roster_.describe(peer), patience, call.timeout);
  }
  const Deadline end = after(call.timeout, stall.since);
  if (now >= end) {
    stall.condemned = true;
    inquiry_.time_out(stall_of(operation, peer), call.timeout);
    return never;
  }
  if (now >= stall.next_comparison && call.is_point_to_point()) {
    look_for_senders(operation, now);
  } else if (now >= stall.next_comparison) {
    stall.next_comparison = after(comparison_seconds, now);
    inquiry_.compare(stall_of(operation, peer));
  }
  return std::min(
      {end, stall.shown ? never : stalled, stall.next_comparison, stall.warned ? never : warning});
}

void Watchdog::forget(const Operation& operation) {
  if (operation.stall.shown) calls_.end_wait(&operation);
}

void Watchdog::lose_if_gone(const Operation& operation, int peer,
                            std::function<bool()> still_needed) {
  inquiry_.lose_if_gone(stall_of(operation, peer), std::move(still_needed));
}

void Watchdog::lose(Operation& operation, int peer) {
  if (!std::exchange(operation.stall.condemned, true)) inquiry_.lose(stall_of(operation, peer));
}

}  // namespace ringlet::core
