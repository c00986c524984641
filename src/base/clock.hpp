// Deadlines, on the monotonic clock.
#pragma once

#include <algorithm>
#include <chrono>

namespace ringlet::core {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

inline constexpr Deadline never = Deadline::max();

// `seconds` is capped at 30 years, so that infinity or a huge timeout cannot overflow the sum.
inline Deadline after(double seconds, Deadline start = Clock::now()) {
  const std::chrono::duration<double> span(std::min(seconds, 1e9));
  return start + std::chrono::duration_cast<Clock::duration>(span);
}

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline double seconds_until(Deadline deadline) {
  return std::max(0.0, std::chrono::duration<double>(deadline - Clock::now()).count());
}

}  // namespace ringlet::core
