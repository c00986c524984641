// Moves one communicator's calls on host memory along. It has no thread and takes no lock: the
// Communicator sees to it that one thread at a time, the driver, uses it.
#pragma once

#include "runtime/common/poll_set.hpp"
#include "runtime/common/services.hpp"
#include "runtime/host/executor.hpp"
#include "runtime/host/matcher.hpp"

namespace ringlet::core {

class Engine {
 public:
  Engine(const Services& services, LinkBroker& broker, const Doorbell& doorbell, Planner planner,
         const HostKernels& kernels, bool is_pair, bool crowded);

  const Fabric& fabric() const { return plans_.fabric(); }
  // While it is idle. The size of a piece must stay.
  void replan(Planner planner) {
    executor_.forget_plans();
    plans_.replace(std::move(planner));
  }

  void start(Operation& operation);
  // Runs a short collective to its end, if nothing else is pending, without making an Operation.
  // While the call lacks a frame, `may_wait` lets a moment pass or says to stop. If this gives
  // false the driver must start the call next, which goes on from where it was.
  template <typename MayWait>
  bool run_at_once(Call& call, MayWait may_wait);
  // Does a bounded amount of work, and says whether it did any. It throws nothing: a failure sticks
  // to the communicator, and finishes every operation with its error.
  bool pass();
  bool idle() const { return collectives_.empty() && matcher_.idle() && finished.empty(); }
  // For the end of the communicator: no call may then wait without a timeout.
  void end_standing_calls();

  // Sleeping, after a pass that did nothing: arm; pass again; if still_stuck, poll what arm added
  // until the time it gave; and in any case disarm.
  Deadline arm(PollSet& descriptors);
  bool still_stuck() const { return links_.waits.size() == waits_when_armed_; }
  void disarm(const PollSet& descriptors);

  // For the driver to hand back to their callers.
  OperationQueue finished;
  Operation& take_finished();

 private:
  template <typename Action>
  void guarded(Action action);
  void fail_with_current_error(const Call* collective);
  void reject(const WrongFrame& frame, std::string_view label);
  bool begin(Call& call);
  std::size_t uneven_bytes(const Call& call) const;
  bool advance(const Call& call, Polling polling);
  bool advance_waiting(const Call& call, Polling polling);
  bool is_held_up() const { return fruitless_turns_ >= turns_in_flight_ && !links_.waits.empty(); }
  Deadline note_wait();
  bool advance_collectives();
  Operation* timed_collective();
  Deadline tend();
  Deadline tend_messages(Deadline now);
  void fail_all();

  Services services_;
  const Doorbell& doorbell_;
  Links links_;
  Plans plans_;
  Matcher matcher_;
  Executor executor_;

  OperationQueue collectives_;
  bool front_started_ = false;
  bool front_is_estimated_ = false;  // the counters take it to be as quick as an earlier call
  const int turns_in_flight_;
  int fruitless_turns_ = 0;  // of the running collective, in a row
  std::uint32_t passes_ = 0;
  bool halted_ = false;  // nothing may run, and the notice that says why is awaited
  bool abandoned_ = false;

  std::vector<bool> closed_for_messages_;  // by peer
  Deadline next_message_scan_;
  int awaited_by_messages_ = CallSequence::nobody;

  std::vector<std::pair<Link*, int>> armed_;  // with their descriptors
  std::size_t waits_when_armed_ = 0;
};

// Gives the call its number. Says whether it is likely to be quick.
[[gnu::always_inline]] inline bool Engine::begin(Call& call) {
  front_started_ = true;
  const std::size_t bytes =
      is_uneven(call.signature.collective) ? uneven_bytes(call) : call.planned_bytes;
  if (!call.is_internal) services_.counters.count(bytes);
  front_is_estimated_ = services_.counters.begin_collective(bytes <= Counters::small_call_bytes);
  fruitless_turns_ = 0;
  const bool is_quick = executor_.start(call);
  call.signature.call =
      services_.calls.record_host_call(call.signature, call.label, call.gpu_calls_before);
  services_.calls.note_algorithm(executor_.algorithm().name);
  return is_quick;
}

// As Executor::advance, and ends a wait if the collective can go on.
inline bool Engine::advance(const Call& call, Polling polling) {
  if (fruitless_turns_ >= turns_in_flight_) [[unlikely]]
    return advance_waiting(call, polling);
  const bool moved = executor_.advance(call, polling);
  fruitless_turns_ = moved ? 0 : fruitless_turns_ + 1;
  return moved;
}

template <typename MayWait>
bool Engine::run_at_once(Call& call, MayWait may_wait) {
  if (call.is_point_to_point() || !idle() || services_.trace != nullptr || halted_ ||
      services_.errors.failed())
    return false;
  try {
    if (!begin(call)) return false;
    do {
      links_.waits.clear();
      advance(call, Polling::until_one_waits);
      if (executor_.finished()) {
        services_.counters.end_collective();
        front_started_ = false;
        return true;
      }
    } while (may_wait(executor_.in_stream(), is_held_up() ? note_wait() : never));
  } catch (...) {
    fail_with_current_error(&call);
  }
  return false;
}

}  // namespace ringlet::core
