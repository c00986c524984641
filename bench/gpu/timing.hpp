// Times actions with the GPU's own clock, and captures them in graphs.
#pragma once

#include "bench/gpu/team.hpp"

namespace ringlet::bench {

struct Timed {
  Action action;
  // Keep it to a few hundred: a thread that fills the driver's queue may block the other ranks.
  int repeats;
};

// The seconds that one of each action takes on the slowest rank, as the median over rounds in which
// the actions take turns. An untimed call before each turn brings the ranks into step.
std::vector<double> alternate(const Team& team, const std::vector<Timed>& contenders, int rounds);

// An action that replays a graph of `repeats` of the given one, which must have run before.
Action captured(const Team& team, const Action& action, int repeats);

// Each rank launches a kernel that does nothing, which is the least that any call can cost.
Action empty_kernel(const Team& team);

}  // namespace ringlet::bench
