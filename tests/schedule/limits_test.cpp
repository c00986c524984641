// Sizes at the stated limits: the most ranks, the smallest and largest piece, and counts above
// 2^32.
#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "runtime/common/geometry.hpp"
#include "schedule/planner.hpp"

using namespace ringlet::core;

namespace {

constexpr std::size_t counts[] = {1, 1000, (std::size_t{1} << 32) + 5, (std::size_t{1} << 44) - 3};

Fabric cluster(int ranks, std::size_t piece_bytes) {
  std::vector<int> order(ranks);
  std::iota(order.begin(), order.end(), 0);
  std::vector<int> host_of = order;
  for (int& host : host_of) host /= 8;
  Fabric fabric = Fabric::of(order, host_of);
  fabric.piece_bytes = piece_bytes;
  return fabric;
}

Stretch locate(const Call& call, const Cut& cut, std::size_t piece, Slice slice) {
  Step step;
  step.slice = slice;
  return cut.locate(step, piece, call.input, call.output);
}

// Whether the piece's parts follow each other from its start to its end, and its widest slice fits.
bool is_tiled(const Call& call, const Schedule& schedule, std::size_t piece_bytes) {
  const Cut cut = cut_of(call, schedule, piece_bytes);
  bool tiled = cut.pieces * cut.run >= cut.total && (cut.pieces - 1) * cut.run < cut.total;
  for (const std::size_t piece : {std::size_t{0}, cut.pieces - 1}) {
    std::size_t next = piece * cut.run;
    for (int index = 0; index < schedule.parts; ++index) {
      const Stretch stretch = locate(call, cut, piece, part(index));
      tiled &= stretch.output_offset == next * cut.element;
      next += stretch.count;
    }
    tiled &= next == std::min((piece + 1) * cut.run, cut.total);
    tiled &= locate(call, cut, piece, part(0, schedule.widest)).count * cut.element <= piece_bytes;
  }
  return tiled;
}

bool names_only_ranks_and_parts(const Schedule& schedule, int ranks) {
  bool valid = true;
  for (const Lane& lane : schedule.lanes) {
    for (const Step& step : lane) {
      step.for_each_peer([&](int peer) { valid &= peer >= 0 && peer < ranks; });
      valid &= step.slice.first >= 0 && step.slice.width >= 1 &&
               step.slice.first + step.slice.width <= schedule.parts;
    }
  }
  return valid;
}

}  // namespace

TEST_CASE("every algorithm's parts cover the buffer exactly, up to the limits") {
  for (const int ranks : {1024, RINGLET_MAX_RANKS - 1, RINGLET_MAX_RANKS}) {
    for (const std::size_t piece_bytes : {min_piece_bytes, max_piece_bytes}) {
      for (const std::string& name : algorithm_names()) {
        Planner planner(cluster(ranks, piece_bytes), {.algorithms = {name}});
        const Schedule schedule =
            planner.choose(Collective::all_reduce, 1000)
                .build(planner.fabric().shape(Collective::all_reduce, ranks - 1, 0));
        INFO(name, " at ", ranks, " ranks, with pieces of ", piece_bytes);
        REQUIRE(names_only_ranks_and_parts(schedule, ranks));
        for (const Type type : {Type::int8, Type::float64}) {
          for (const std::size_t count : counts) {
            const Call call{.signature = {.collective = Collective::all_reduce, .type = type},
                            .input = {.count = count},
                            .output = {.count = count}};
            REQUIRE(is_tiled(call, schedule, piece_bytes));
          }
        }
      }
    }
  }
}

TEST_CASE("the last piece of the last rank's block ends the buffer, up to the limits") {
  constexpr int ranks = RINGLET_MAX_RANKS;
  const Fabric fabric = cluster(ranks, max_piece_bytes);
  const Schedule schedule = ring_algorithm.build(fabric.shape(Collective::all_gather, 0, 0));
  for (const std::size_t count : counts) {
    const Call call{.signature = {.collective = Collective::all_gather, .type = Type::float64},
                    .input = {.count = count},
                    .output = {.count = count, .per_rank = true}};
    const Cut cut = cut_of(call, schedule, fabric.piece_bytes);
    const Stretch last = locate(call, cut, cut.pieces - 1, part(ranks - 1));
    CHECK_EQ(last.output_offset + 8 * last.count, 8 * count * ranks);
    CHECK_EQ(header_of(call, cut, last).bytes, 8 * last.count);
  }
}
