// A list of tensors as the blocks of one call, with no copy. Ringlet takes a base and an offset for
// each block, and so can reach tensors that were allocated apart.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "aliasing.hpp"

namespace ringlet::pytorch {

// A block for each rank, in elements of the type on the wire.
struct Blocks {
  void* data = nullptr;
  std::vector<size_t> counts;
  std::vector<size_t> offsets;
};

// Packed blocks follow each other in rank order, as the even collectives need them.
enum class Spacing : std::uint8_t { packed, any };

inline std::vector<size_t> packed_offsets(const std::vector<size_t>& counts) {
  std::vector<size_t> offsets;
  offsets.reserve(counts.size());
  size_t end = 0;
  for (const size_t count : counts) offsets.push_back(std::exchange(end, end + count));
  return offsets;
}

// None if the tensors are not a whole number of elements apart, or not spaced as asked.
inline std::optional<Blocks> where_they_lie(at::TensorList flats, size_t element, Spacing spacing) {
  Blocks blocks;
  for (const at::Tensor& flat : flats) {
    blocks.counts.push_back(flat.nbytes() / element);
    if (flat.numel() > 0 && (blocks.data == nullptr || std::less<>()(flat.data_ptr(), blocks.data)))
      blocks.data = flat.data_ptr();
  }
  blocks.offsets = packed_offsets(blocks.counts);
  for (size_t i = 0; i < flats.size(); ++i) {
    if (blocks.counts[i] == 0) continue;
    const size_t distance = begin_of(flats[i]) - reinterpret_cast<std::uintptr_t>(blocks.data);
    if (distance % element != 0) return std::nullopt;
    if (spacing == Spacing::packed && distance / element != blocks.offsets[i]) return std::nullopt;
    blocks.offsets[i] = distance / element;
  }
  return blocks;
}

}  // namespace ringlet::pytorch
