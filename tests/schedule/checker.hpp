// Proves the schedules of all ranks right, by running them on symbols in place of data.
//
// It runs several pieces through pipes that hold one frame, in place and out of place, with sends
// that copy and with sends that lend. It proves that
//   - each output holds exactly the contributions that it should, reduced in the same order on
//     every rank, each scaled once and the whole completed once;
//   - nothing is overwritten before its last use, and no input is written;
//   - both ends agree on whether a frame is encoded, and no value is encoded more than twice;
//   - nothing deadlocks, and no frame is left over.
// A rank's steps are sequential and a pipe has one writer and one reader, so the order in which the
// ranks take turns changes nothing: one run covers all orders. Lanes must keep to their own parts.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "schedule/algorithm.hpp"

namespace ringlet::core {

struct Claim {
  Collective collective;
  int root = 0;
  bool rank_order = false;  // also prove that reductions run in rank order and round once
  // If set, receives how each output was computed from the ranks, as Symbols::spell writes it.
  std::set<std::string>* expressions = nullptr;
};

// The first fault found, or nothing. `schedules` is by rank.
std::optional<std::string> find_fault(std::span<const Schedule> schedules, const Claim& claim);

}  // namespace ringlet::core
