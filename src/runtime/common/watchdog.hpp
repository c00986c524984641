// Keeps time for the operations that wait: compares signatures, warns, and in the end times out.
// An operation's clock starts when it first keeps its rank waiting, so the hot path reads no clock.
#pragma once

#include "control/control.hpp"
#include "runtime/common/call.hpp"

namespace ringlet::core {

class Watchdog {
 public:
  explicit Watchdog(Control& control) : control_(control) {}

  // Does what is due for an operation that waits for `peer`, and gives the time to look again.
  Deadline tend(Operation& operation, int peer, Deadline now);
  // The peer's link has closed, or the peer has taken back what it lent.
  void lose(Operation& operation, int peer);
  // It waits no longer.
  void forget(const Operation& operation);
  // For a wait that has no link to close. See Inquiry.
  void lose_if_gone(const Operation& operation, int peer, std::function<bool()> still_needed);

 private:
  Stall stall_of(const Operation& operation, int peer) const;

  Control& control_;
};

}  // namespace ringlet::core
