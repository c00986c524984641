// An algorithm is two pure functions: one emits a rank's schedule, and one says how much work a
// call is, for the cost model. Neither knows a transport.
#pragma once

#include <initializer_list>
#include <string>

#include "schedule/schedule.hpp"

namespace ringlet::core {

// One call on one fabric, as the cost model sees it.
struct Load {
  Collective collective;
  double ranks;
  double per_host;  // ranks on the fullest host
  double bytes;     // of the call's larger buffer
  double piece_bytes;
  double hosts;
  double rails;
  double wire_share = 1;  // what a wire format leaves of the bytes that it encodes

  double off_host() const { return ranks - per_host; }
  double block() const { return bytes / ranks; }
};

// What the busiest rank does, or waits for.
struct Work {
  double hops = 0;          // frames that must wait for each other
  double frames = 0;        // frames that it sends or takes, if the call is one piece
  double sent = 0;          // bytes through its links, in the busier direction
  double crossing = 0;      // bytes through the link that its host's ranks share
  double reduced = 0;       // bytes that it reads to reduce
  double fan = 1;           // peers that it talks to at once
  double local_frames = 0;  // further frames, which stay within a host and overlap the hops
  bool scattered = true;    // it talks to others than its neighbours in the order
  bool fused = false;       // one pass over the data serves all its peers
  double others = 1;        // the other ranks' work, as a share of its own
  double serial_steps = 0;  // beyond the hops: steps that serve one peer after another
};

struct Algorithm {
  const char* name;
  unsigned collectives;          // a bit for each even collective that it serves
  bool rank_order = false;       // reduces in rank order, and rounds once
  bool hypercube_order = false;  // reduces pairs of neighbours, then pairs of pairs, and so on
  // Works although only the two ends of a transfer know its size, as in gatherv.
  bool pairwise = false;
  Schedule (*build)(const Shape& shape);
  Work (*work)(const Load& load);
  bool (*fits)(const Load& load) = nullptr;  // whether it can run such a call; null: always
  bool hierarchical = false;  // useful only with several ranks on one of several hosts

  bool serves(Collective collective) const;
};

constexpr unsigned collective_bits(std::initializer_list<Collective> collectives) {
  unsigned bits = 0;
  for (const Collective collective : collectives) bits |= 1U << static_cast<int>(collective);
  return bits;
}

// The collective whose schedules this one runs.
constexpr Collective scheduled_as(Collective collective) {
  return collective == Collective::barrier ? Collective::all_reduce : even_form(collective);
}

extern const Algorithm one_shot_algorithm;
extern const Algorithm direct_algorithm;
extern const Algorithm doubling_algorithm;
extern const Algorithm halving_algorithm;
extern const Algorithm ring_algorithm;
extern const Algorithm double_tree_algorithm;
extern const Algorithm binomial_tree_algorithm;
extern const Algorithm chain_algorithm;
extern const Algorithm hierarchical_ring_algorithm;
extern const Algorithm hierarchical_tree_algorithm;
// Runs all calls that have a wire format, and no others. So it is not among all_algorithms.
extern const Algorithm narrow_algorithm;

std::span<const Algorithm* const> all_algorithms();
std::vector<std::string> algorithm_names();

}  // namespace ringlet::core
