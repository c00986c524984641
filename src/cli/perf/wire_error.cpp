#include "cli/perf/wire_error.hpp"

#include <algorithm>
#include <cmath>

namespace ringlet::cli {
namespace {

// Of one rounding, as a share of the largest magnitude in a group.
double rounding_bound(ringlet_wire_t wire) {
  switch (wire) {
    case RINGLET_WIRE_BF16:
      return 1 / 256.0;
    case RINGLET_WIRE_FP8:
      return 1 / 16.0;
    case RINGLET_WIRE_INT8:
      return 1 / 252.0;
    default:
      return 1 / 13.8;
  }
}

}  // namespace

double WireError::relative() const {
  return squared_errors == 0 ? 0 : std::sqrt(squared_errors / squared_values);
}

void WireError::add(const WireError& other) {
  squared_errors += other.squared_errors;
  squared_values += other.squared_values;
  share_of_bound = std::max(share_of_bound, other.share_of_bound);
}

WireJudge::WireJudge(const Call& call, const Pattern& pattern, ringlet_wire_t wire)
    : format_(call.series.type) {
  const double roundings = call.series.collective == core::Collective::all_reduce ? 2.1 : 1;
  const double divisor = call.series.op == core::Op::average ? call.ranks : 1;
  const double magnitude = pattern.sum_of_largest(core::wire_group) / divisor;
  const double on_the_wire = roundings * rounding_bound(wire) * magnitude;
  // The result is then rounded to its own type, and the exact one was too.
  bound_ = on_the_wire + std::ldexp(magnitude + on_the_wire, 1 - format_.precision());
}

bool WireJudge::accepts(std::uint64_t got, std::uint64_t exact, WireError& error) const {
  const double right = format_.decode(exact);
  const double off = std::abs(format_.decode(got) - right);
  if (std::isnan(off)) return false;
  error.add({off * off, right * right, off / bound_});
  return off <= bound_;
}

}  // namespace ringlet::cli
