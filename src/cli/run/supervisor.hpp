// The process between the launcher and the ranks: it starts them, waits for them and ends them.
#pragma once

#include <csignal>

#include "cli/run/launch.hpp"

namespace ringlet::cli {

// The supervisor acts only on SIGCHLD and these two signals, all of which must be blocked. It
// leaves SIGINT and the like to the launcher, so that one sent to the process group is handled only
// once.

// Tells the supervisor that the launcher has died.
inline int orphan_signal() { return SIGRTMIN; }
// Passes on a signal that the launcher got. The value is its number, negated if the terminal has
// already sent it to the ranks.
inline int relay_signal() { return SIGRTMIN + 1; }

// The job's exit status. Ranks start with `signal_mask` blocked.
int supervise(const Launch& job, const sigset_t& signal_mask);

}  // namespace ringlet::cli
