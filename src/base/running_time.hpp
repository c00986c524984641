// Time that stands still while this process is stopped, as by SIGSTOP or `scontrol suspend`.
// Timeouts are kept in it, so that a job that is suspended as a whole carries on afterwards.
//
// A stop shows as a long gap between two calls of these functions. So while a timeout runs, some
// thread must call one of them every heartbeat_seconds. The control thread does.
#pragma once

#include "base/clock.hpp"

namespace ringlet::core {

inline constexpr double heartbeat_seconds = 0.4;

// In all, so far.
Clock::duration time_suspended();

inline Deadline running_now() {
  const Deadline now = Clock::now();
  return now - time_suspended();
}

}  // namespace ringlet::core
