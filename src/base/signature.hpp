// What a call says about itself. It travels in every frame and is checked before the data is used.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/wire_format.hpp"

namespace ringlet::core {

enum class Collective : std::uint8_t {
  all_reduce,
  reduce,
  broadcast,
  gather,
  scatter,
  all_gather,
  reduce_scatter,
  all_to_all,
  gatherv,
  scatterv,
  all_gatherv,
  reduce_scatterv,
  all_to_allv,
  barrier,
  send,
  recv,
};
inline constexpr int collective_count = 16;

enum class MemoryKind : std::uint8_t { host, cuda };

struct Signature {
  std::uint64_t count = 0;  // elements; in a frame of an uneven call, those of the frame's block
  std::uint32_t call = 0;   // counts the communicator's collective calls from 1
  std::int16_t root = 0;
  WireFormat wire = WireFormat::exact;
  std::uint8_t unused = 0;
  std::uint32_t label = 0;  // label_hash
  Collective collective = Collective::barrier;
  Type type = Type::uint8;
  Op op = Op::sum;
  MemoryKind memory = MemoryKind::host;

  bool operator==(const Signature&) const = default;
};
static_assert(sizeof(Signature) == 24, "a signature shares a cache line with a small message");

constexpr bool is_uneven(Collective collective) {
  return collective >= Collective::gatherv && collective <= Collective::all_to_allv;
}

// An uneven collective runs the schedules of its even form.
constexpr Collective even_form(Collective collective) {
  constexpr int distance =
      static_cast<int>(Collective::gatherv) - static_cast<int>(Collective::gather);
  return is_uneven(collective) ? static_cast<Collective>(static_cast<int>(collective) - distance)
                               : collective;
}

constexpr bool is_reducing(Collective collective) {
  return collective <= Collective::reduce || even_form(collective) == Collective::reduce_scatter;
}

constexpr bool is_rooted(Collective collective) {
  const Collective even = even_form(collective);
  return even >= Collective::reduce && even <= Collective::scatter;
}

// Whether a buffer of the call holds a block for each rank.
constexpr bool has_blocks(Collective collective) {
  return collective >= Collective::gather && collective <= Collective::all_to_allv;
}

const char* name_of(Collective collective);

// 0 if, and only if, the label is empty.
std::uint32_t label_hash(std::string_view label);

// Such as "reduce(float32[1024], sum, root 2)". The signature may be any bytes from the wire.
// `label` is shown if it is the one that the signature names.
std::string describe(const Signature& signature, std::string_view label);

}  // namespace ringlet::core
