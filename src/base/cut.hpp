// Turns a step's slice and a piece's number into bytes of the call's buffers, on host and GPU
// alike.
//
// A call without blocks is cut into runs of consecutive elements, one for each piece, and each run
// into equal parts. Parts at the end of a short run may be empty, and still send their frames.
#pragma once

#include <cstddef>

#include "base/step.hpp"

namespace ringlet::core {

// One rank's share of a buffer, in elements.
struct Block {
  std::size_t offset = 0;
  std::size_t count = 0;
  bool operator==(const Block&) const = default;
};

// The part of the call's buffers that one step works on, for one piece.
struct Stretch {
  std::size_t count = 0;         // elements
  std::size_t block_count = 0;   // for the frame's signature
  std::size_t input_offset = 0;  // bytes
  std::size_t output_offset = 0;
  bool exists = true;  // false beyond the last piece of a short uneven block
};

// How one call is cut into pieces and parts. cut_of in runtime/common/geometry.hpp makes it.
struct Cut {
  // Offsets within a piece are 32-bit, because a GPU divides 64-bit numbers slowly.
  static constexpr std::uint32_t longest_run = std::uint32_t{1} << 31;

  std::size_t total = 0;  // elements, in a call without blocks
  std::size_t pieces = 1;
  std::uint32_t run = 1;      // elements in a piece
  std::uint32_t granule = 1;  // parts are multiples of this, so that two never share a cache line
  std::uint16_t parts = 1;
  std::uint8_t element = 1;  // bytes
  bool blocks = false;
  bool uneven_input = false;
  bool uneven_output = false;

  // A Buffer has `Block block(int rank)`.
  template <typename Buffer>
  constexpr Stretch locate(const Step& step, std::size_t piece, const Buffer& input,
                           const Buffer& output) const {
    const std::size_t start = piece * run;
    if (!blocks) {
      const std::uint32_t length = least(total - start, run);
      std::uint32_t first = 0;
      std::uint32_t end = length;
      if (parts > 1) {
        const std::uint32_t part = ((length + parts - 1) / parts + granule - 1) & ~(granule - 1);
        first = least(std::size_t{part} * step.slice.first, length);
        end = least(first + std::size_t{part} * step.slice.width, length);
      }
      return {end - first, total, (start + first) * element, (start + first) * element};
    }
    const Block from = input.block(step.slice.first);
    const Block to = output.block(step.slice.first);
    // Only all_to_allv has two uneven buffers, and then the step's own side knows the size.
    const bool by_input = uneven_input && (!uneven_output || step.inputs[0].store == Store::input);
    const std::size_t count = by_input ? from.count : to.count;
    if (start > 0 && start >= count) return {0, 0, 0, 0, false};
    return {least(count - start, run), count, (from.offset + start) * element,
            (to.offset + start) * element};
  }

 private:
  static constexpr std::uint32_t least(std::size_t number, std::uint32_t limit) {
    return number < limit ? static_cast<std::uint32_t>(number) : limit;
  }
};

}  // namespace ringlet::core
