// The processes below another, however they have detached themselves.
#pragma once

#include <vector>

namespace ringlet::cli {

// Parents come before their children.
std::vector<int> descendants_of(int process);
// By a signal or a debugger.
bool is_stopped(int process);
// Even if its parent has yet to wait for it.
bool has_ended(int process);

// From now on, a descendant whose parent dies becomes this process's child instead of init's.
void adopt_orphans();

void signal_descendants(int signal);

// Returns when they are gone or, should one be stuck in the kernel, after a few seconds.
void kill_descendants();

}  // namespace ringlet::cli
