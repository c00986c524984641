// How a schedule applies to one call: its Cut and its Scaling. Both executors use these.
#pragma once

#include <algorithm>

#include "base/launch.hpp"
#include "base/mapping.hpp"
#include "runtime/common/call.hpp"
#include "schedule/algorithm.hpp"
#include "transports/link.hpp"

namespace ringlet::core {

inline Cut cut_of(const Call& call, const Schedule& schedule, std::size_t piece_bytes) {
  Cut cut;
  cut.total = call.output.count;
  cut.element = size_of(call.signature.type);
  cut.parts = schedule.parts;
  cut.blocks = has_blocks(call.runs_as());
  const int shift = std::countr_zero(cut.element);
  cut.granule = cache_line >> shift;
  cut.run = piece_bytes >> shift;
  if (call.signature.wire != WireFormat::exact) {
    // A group of elements that share a scale is never cut.
    cut.granule = wire_group;
    cut.run -= cut.run % wire_group;
  }
  std::size_t longest = cut.total;
  if (cut.blocks) {
    cut.uneven_input = !call.input.uneven.empty();
    cut.uneven_output = !call.output.uneven.empty();
    for (const Buffer* buffer : {&call.input, &call.output}) {
      for (const Block& block : buffer->uneven) longest = std::max(longest, block.count);
    }
  } else if (cut.parts > 1) {
    // The widest slice must fit a frame. A piece has all the parts, so it may be many frames long.
    const std::uint32_t largest_part =
        std::min(cut.run / schedule.widest, Cut::longest_run / cut.parts);
    if (largest_part < cut.granule) cut.granule = 1;
    cut.run = (largest_part & ~(cut.granule - 1)) * cut.parts;
  }
  cut.pieces = longest <= cut.run ? 1 : divide_up(longest, cut.run);
  return cut;
}

inline FrameHeader header_of(const Call& call, const Cut& cut, const Stretch& stretch) {
  FrameHeader header{call.signature, std::bit_cast<std::uint64_t>(call.scale),
                     static_cast<std::uint32_t>(stretch.count * cut.element)};
  if (cut.blocks) header.signature.count = stretch.block_count;
  return header;
}

inline Scaling scaling_of(const Call& call, const Algorithm& algorithm, int ranks) {
  if (call.signature.op == Op::premul_sum) return {true, true, 1, call.scale};
  if (call.signature.op != Op::average || ranks == 1) return {};
  // A narrow sum that is rounded on its way could overflow before it is divided.
  const bool rounds_to_type = !algorithm.rank_order && call.signature.wire == WireFormat::exact;
  if (is_narrow_float(call.signature.type) && rounds_to_type) return {true, false, 1, 1.0 / ranks};
  return {.divisor = static_cast<std::uint32_t>(ranks)};
}

}  // namespace ringlet::core
