// Moves one communicator's operations along. It has no thread and takes no lock: the Communicator
// sees to it that one thread at a time, the driver, uses it.
#pragma once

#include "runtime/common/services.hpp"
#include "runtime/common/trace.hpp"
#include "runtime/host/executor.hpp"
#include "runtime/host/matcher.hpp"
#include "runtime/host/shortcuts.hpp"

namespace ringlet::core {

class Engine {
 public:
  Engine(const Services& services, LinkBroker& broker, const Doorbell& doorbell, Planner planner,
         const HostKernels& kernels);

  void start(Operation& operation);
  // How far a blocking call on the host has come by its Shortcut.
  struct HeadStart {
    bool is_complete = false;
    Plan* plan = nullptr;  // null if the call has not begun
    std::size_t steps = 0;
  };
  // While the call lacks a frame, `may_wait` lets a moment pass or says to give up. Unless it is
  // complete, the driver must resume it next.
  template <typename Wait>
  HeadStart hurry(Call& call, Wait may_wait);
  void resume(Operation& operation, const HeadStart& head_start);
  // False if it must take its turn, behind earlier collectives or through the trace.
  bool note_at_once(Call call);
  // Does a bounded amount of work, and says whether it did any. It throws nothing: a failure sticks
  // to the communicator, and finishes every operation with its error.
  bool pass();
  bool idle() const { return collectives_.empty() && matcher_.idle() && finished.empty(); }

  // Sleeping, after a pass that did nothing: arm; pass again; if still_stuck, poll what arm added
  // until the time it gave; and in any case disarm.
  Deadline arm(std::vector<pollfd>& descriptors);
  bool still_stuck() const { return links_.waits.size() == armed_.size(); }
  void disarm(const std::vector<pollfd>& descriptors);

  // From any thread.
  const char* algorithm() const { return algorithm_.load(std::memory_order_relaxed); }
  void note_algorithm(const char* name) { algorithm_.store(name, std::memory_order_relaxed); }

  // For the driver to hand back to their callers.
  OperationQueue finished;
  Operation& take_finished();

  std::optional<Trace> trace;

 private:
  template <typename Action>
  void guarded(Action action);
  void fail_with_current_error();
  bool advance_collectives();
  void number(Call& call);
  bool finish_front();
  Deadline tend();
  void fail_all();

  Services services_;
  const Doorbell& doorbell_;
  Links links_;
  Matcher matcher_;
  Executor executor_;
  Plans plans_;
  Shortcuts shortcuts_;

  OperationQueue collectives_;
  bool front_started_ = false;
  std::uint32_t passes_ = 0;
  bool halted_ = false;  // nothing may run, and the notice that says why is awaited
  bool abandoned_ = false;
  std::vector<Wait> armed_;
  std::size_t first_descriptor_ = 0;
  std::atomic<const char*> algorithm_{""};
};

template <typename Action>
void Engine::guarded(Action action) {
  try {
    action();
  } catch (...) {
    fail_with_current_error();
  }
}

template <typename Wait>
Engine::HeadStart Engine::hurry(Call& call, Wait may_wait) {
  HeadStart result;
  if (!idle() || trace || halted_ || services_.errors.failed()) return result;
  guarded([&] {
    Shortcut* shortcut = shortcuts_.find(call);
    if (shortcut == nullptr) return;
    number(call);
    note_algorithm(shortcut->plan->algorithm->name);
    result.plan = shortcut->plan;
    for (Shortcut::Move& move : shortcut->moves) {
      Shortcuts::Outcome outcome = Shortcuts::Outcome::waits;
      do {
        outcome = shortcuts_.take(move, call);
      } while (outcome == Shortcuts::Outcome::waits && may_wait());
      if (outcome != Shortcuts::Outcome::done) return;
      ++result.steps;
    }
    result.is_complete = true;
  });
  return result;
}

}  // namespace ringlet::core
