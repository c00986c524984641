// Judges the result of a call that travelled in a wire format, by the bounds that
// docs/wire-formats.md states.
#pragma once

#include <cstdint>

#include "cli/perf/call.hpp"
#include "cli/perf/pattern.hpp"

namespace ringlet::cli {

struct WireError {
  double squared_errors = 0;
  double squared_values = 0;  // of the exact result
  double share_of_bound = 0;  // the largest of any element

  // The root of the mean squared error, over that of the exact result.
  double relative() const;
  void add(const WireError& other);
};

class WireJudge {
 public:
  WireJudge(const Call& call, const Pattern& pattern, ringlet_wire_t wire);

  // Adds the element to `error`, and tells whether it is within the bound. Both are given as bits.
  bool accepts(std::uint64_t got, std::uint64_t exact, WireError& error) const;

 private:
  FloatFormat format_;
  double bound_;
};

}  // namespace ringlet::cli
