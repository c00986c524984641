// What the ranks of a split tell each other, and the rosters that come of it.
#pragma once

#include "control/roster.hpp"

namespace ringlet::core {

std::string split_entry(int color, int key, const PeerInfo& info);

struct SplitPart {
  Roster roster;
  std::vector<int> parent_ranks;  // of its members
};

// `entries` is by rank in the parent, and this rank's has that color.
SplitPart part_of_color(const Roster& parent, const std::vector<std::string>& entries, int color);

}  // namespace ringlet::core
