// Ring: each part travels once around the ranks to be reduced, and once more to be handed out. Part
// r ends the first trip, and starts the second, at rank r.
#include "schedule/algorithm.hpp"

namespace ringlet::core {
namespace {

Schedule build(const Shape& shape) {
  const int size = shape.size();
  const int position = shape.position();
  const int previous = shape.at(position - 1);
  const Port next = peer(shape.at(position + 1));
  const auto behind = [&](int distance) { return part(shape.at(position - distance)); };
  const bool reduces = shape.collective != Collective::all_gather;
  const bool gathers = shape.collective != Collective::reduce_scatter;
  const auto kept = [&](bool passed_on) {
    return passed_on ? std::vector{own_output, next} : std::vector{own_output};
  };

  Lane lane;
  std::vector<Port> inputs{own_input};
  for (int hop = 1; reduces && hop < size; ++hop) {
    emit(lane, behind(hop), inputs, {next});
    inputs = {peer(previous, hop == 1), own_input};
  }
  emit(lane, behind(0), inputs, kept(gathers && size > 1), {.completes = reduces});
  for (int hop = 1; gathers && hop < size; ++hop) {
    emit(lane, behind(hop), {peer(previous)}, kept(hop < size - 1));
  }
  return {{lane}, size};
}

Work work(const Load& load) {
  const double hops = (load.collective == Collective::all_reduce ? 2 : 1) * (load.ranks - 1);
  return {.hops = hops,
          .frames = hops,
          .sent = hops * load.block(),
          .crossing = hops * load.block(),
          .reduced = is_reducing(load.collective) ? 2 * (load.ranks - 1) * load.block() : 0,
          .scattered = false};
}

}  // namespace

const Algorithm ring_algorithm{
    .name = "ring",
    .collectives = collective_bits(
        {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter}),
    .build = build,
    .work = work};

}  // namespace ringlet::core
