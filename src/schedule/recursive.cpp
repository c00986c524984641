// Recursive doubling and halving. The ranks form the corners of a hypercube, and each round crosses
// one dimension. Doubling exchanges everything in each round. Halving gives half of what is left to
// the partner in each round, and then gathers the results by the same way back.
//
// If the ranks are not a power of two, the surplus ones are guests. A guest sends its input to the
// neighbouring corner, its sponsor, and gets the result back from it.
#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "schedule/algorithm.hpp"

namespace ringlet::core {
namespace {

class Cube {
 public:
  explicit Cube(const Shape& shape)
      : corners(static_cast<int>(std::bit_floor(static_cast<unsigned>(shape.size())))),
        rounds(std::countr_zero(static_cast<unsigned>(corners))),
        guests(shape.size() - corners),
        shape_(shape) {
    const int position = shape.position();
    corner_ = position < 2 * guests ? position / 2 : position - guests;
    if (position < 2 * guests) (position % 2 == 0 ? guest : sponsor) = shape.at(position ^ 1);
  }

  bool is_lower(int round) const { return (corner_ >> round & 1) == 0; }

  Port partner(int round) const {
    const int other = corner_ ^ (1 << round);
    const bool raw = round == 0 && other >= guests;
    return peer(shape_.at(other < guests ? 2 * other : other + guests), raw);
  }

  // What this corner holds before a round.
  Port held(int round) const { return round == 0 && !guest ? own_input : own_output; }

  // The lower corner's share comes first, so that both get the same bits.
  std::vector<Port> pair(int round) const {
    return is_lower(round) ? std::vector{held(round), partner(round)}
                           : std::vector{partner(round), held(round)};
  }

  // Emits what comes before the rounds, and says whether this rank takes part in them.
  bool enter(Lane& lane, Slice whole) const {
    if (sponsor) {
      emit(lane, whole, {own_input}, {peer(*sponsor)});
      emit(lane, whole, {peer(*sponsor)}, {own_output});
    } else if (guest) {
      emit(lane, whole, {own_input, peer(*guest, true)}, {own_output});
    } else if (rounds == 0) {
      emit(lane, whole, {own_input}, {own_output}, {.completes = true});
    }
    return !sponsor;
  }

  void leave(Lane& lane, Slice whole) const {
    if (guest) emit(lane, whole, {own_output}, {peer(*guest)});
  }

  const int corners;
  const int rounds;
  const int guests;
  std::optional<int> guest;
  std::optional<int> sponsor;

 private:
  const Shape& shape_;
  int corner_;
};

Schedule build_doubling(const Shape& shape) {
  const Cube cube(shape);
  Lane lane;
  const bool takes_part = cube.enter(lane, part(0));
  for (int round = 0; takes_part && round < cube.rounds; ++round) {
    emit(lane, part(0), {cube.held(round)}, {cube.partner(round)}, {.lend = Lend::never});
    emit(lane, part(0), cube.pair(round), {own_output}, {.completes = round == cube.rounds - 1});
  }
  cube.leave(lane, part(0));
  return {{lane}};
}

Schedule build_halving(const Shape& shape) {
  const Cube cube(shape);
  const Slice whole = part(0, cube.corners);
  Lane lane;
  if (cube.enter(lane, whole)) {
    std::vector<Slice> kept;
    std::vector<Slice> given;
    for (int round = 0; round < cube.rounds; ++round) {
      const int first = round == 0 ? 0 : kept.back().first;
      const int half = cube.corners >> (round + 1);
      kept.push_back(part(cube.is_lower(round) ? first : first + half, half));
      given.push_back(part(cube.is_lower(round) ? first + half : first, half));
      emit(lane, given.back(), {cube.held(round)}, {cube.partner(round)});
      emit(lane, kept.back(), cube.pair(round), {own_output},
           {.completes = round == cube.rounds - 1});
    }
    for (int round = cube.rounds - 1; round >= 0; --round) {
      const Port partner = peer(cube.partner(round).peer);
      emit(lane, kept[round], {own_output}, {partner});
      emit(lane, given[round], {partner}, {own_output});
    }
  }
  cube.leave(lane, whole);
  return {{lane}, cube.corners, cube.guests > 0 ? cube.corners : std::max(1, cube.corners / 2)};
}

double rounds_of(double ranks) { return std::floor(std::log2(ranks)); }
double guest_hops(const Load& load) {
  return std::exp2(rounds_of(load.ranks)) < load.ranks ? 2 : 0;
}

Work doubling_work(const Load& load) {
  const double hops = rounds_of(load.ranks) + guest_hops(load);
  return {.hops = hops,
          .frames = hops,
          .sent = hops * load.bytes,
          .crossing = (hops - rounds_of(load.per_host)) * load.per_host * load.bytes,
          .reduced = 2 * hops * load.bytes};
}

Work halving_work(const Load& load) {
  const double hops = 2 * rounds_of(load.ranks) + guest_hops(load);
  const double sent = (2 * (1 - 1 / load.ranks) + guest_hops(load)) * load.bytes;
  // The first and largest rounds stay within a host only if each host holds a whole corner of the
  // cube. Otherwise about half of a host's ranks cross in them.
  const bool aligned = guest_hops(load) == 0 && load.per_host == load.ranks / load.hosts;
  return {.hops = hops,
          .frames = hops,
          .sent = sent,
          .crossing = sent * (aligned ? 1 : std::max(1.0, load.per_host / 2)),
          .reduced = sent,
          .fan = rounds_of(load.ranks)};
}

// The widest slice has a part for each rank, and each part needs room for the largest element.
bool halving_fits(const Load& load) { return load.ranks * sizeof(double) <= load.piece_bytes; }

}  // namespace

const Algorithm doubling_algorithm{.name = "doubling",
                                   .collectives = collective_bits({Collective::all_reduce}),
                                   .hypercube_order = true,
                                   .build = build_doubling,
                                   .work = doubling_work};

const Algorithm halving_algorithm{.name = "halving",
                                  .collectives = collective_bits({Collective::all_reduce}),
                                  .hypercube_order = true,
                                  .build = build_halving,
                                  .work = halving_work,
                                  .fits = halving_fits};

}  // namespace ringlet::core
