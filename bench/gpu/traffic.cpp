#include "bench/gpu/traffic.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "schedule/algorithm.hpp"

namespace ringlet::bench {
namespace {

// A step that only lends touches nothing: the peer's step does the reading.
int accesses(const core::Step& step, bool registered) {
  const bool lends = registered && step.lends(false);
  int writes = 0;
  for (const core::Port port : step.output_ports()) {
    if (port.store != core::Store::peer || !lends) ++writes;
  }
  return writes == 0 ? 0 : step.input_count + writes;
}

}  // namespace

double buffers_moved(std::string_view algorithm, int ranks, bool registered) {
  const auto known = core::all_algorithms();
  const auto found = std::ranges::find(known, algorithm, &core::Algorithm::name);
  if (found == known.end()) core::refuse("there is no algorithm \"{}\"", algorithm);
  std::vector<int> order(ranks);
  std::iota(order.begin(), order.end(), 0);
  double moved = 0;
  for (const int rank : order) {
    const core::Schedule schedule = (*found)->build({core::Collective::all_reduce, rank, 0, order});
    for (const core::Lane& lane : schedule.lanes) {
      for (const core::Step& step : lane)
        moved +=
            accesses(step, registered) * static_cast<double>(step.slice.width) / schedule.parts;
    }
  }
  return moved;
}

}  // namespace ringlet::bench
