// Wire formats on any processor, and the last group of the vector kernels, if it is not whole.
#include <cstring>

#include "kernels/host/dispatch.hpp"
#include "kernels/host/sets.hpp"
#include "kernels/wire.hpp"

namespace ringlet::core {
namespace {

// Whole quads are the rule, and a copy of a fixed length needs no call.
struct HostMemory {
  static Quad load(const void* base, std::uint32_t offset, std::uint32_t bytes) {
    const std::byte* from = static_cast<const std::byte*>(base) + offset;
    Quad quad{};
    bytes >= sizeof quad ? std::memcpy(&quad, from, sizeof quad) : std::memcpy(&quad, from, bytes);
    return quad;
  }
  static void store(void* base, std::uint32_t offset, Quad quad, std::uint32_t bytes) {
    std::byte* to = static_cast<std::byte*>(base) + offset;
    bytes >= sizeof quad ? std::memcpy(to, &quad, sizeof quad) : std::memcpy(to, &quad, bytes);
  }
};

void reduce_each_group(const Reduction& reduction) {
  for (std::size_t group = 0; group < groups_in(reduction.count); ++group)
    reduce_group(reduction, group);
}

}  // namespace

void reduce_group(const Reduction& reduction, std::size_t group) {
  GroupReducer<HostMemory>(reduction, group).run();
}

void baseline_reduce_narrow(const Reduction& reduction) {
  in_default_float_mode(reduce_each_group, reduction);
}

}  // namespace ringlet::core
