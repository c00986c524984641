// Starts the ranks of a job on this host, and sees that none of its processes outlives it.
//
// The caller, which must have one thread, forks a supervisor, and that forks the ranks. Each of the
// two ends the job if the other is killed. All stay in the caller's process group, so that rank 0
// can read a terminal, and Ctrl-C and Ctrl-Z reach everyone.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace ringlet::cli {

struct Launch {
  int ranks = 1;
  bool bind = false;                 // give each rank an equal share of the cores
  std::vector<std::string> command;  // what a rank executes
  std::function<int()> function;     // or, with no command, what it calls for its exit status
  // If it is set, the ranks of an elastic job outlive a failure, and this many are replaced.
  std::optional<int> restarts = std::nullopt;
  // The one rank is part of mpirun's or srun's job, and its variables are set already.
  bool is_adopted = false;
};

// The exit status of the first rank to fail and not be replaced (128 + N for signal N), or 0.
int launch(const Launch& job);

}  // namespace ringlet::cli
