#include "base/running_time.hpp"

#include <atomic>

namespace ringlet::core {
namespace {

using Ticks = Clock::duration::rep;

constexpr Clock::duration longest_gap = std::chrono::milliseconds(800);

// No lock, which a forked child could find held.
std::atomic<Ticks> suspended{0};
std::atomic<Ticks> last_running_time{0};

}  // namespace

Clock::duration time_suspended() {
  while (true) {
    // Read in this order, `last` is no older than `now`, so a thread that is merely delayed here
    // sees no gap.
    const Ticks now = Clock::now().time_since_epoch().count();
    Ticks known = suspended.load();
    Ticks last = last_running_time.load();
    const Ticks gap = now - known - last;
    if (last != 0 && gap > longest_gap.count()) {
      suspended.compare_exchange_strong(known, known + gap);
    } else if (gap <= 0 || last_running_time.compare_exchange_strong(last, now - known)) {
      return Clock::duration(known);
    }
  }
}

}  // namespace ringlet::core
