// The narrow formats that a sum can travel in. Plain constants only, so that GPU code can include
// this too. kernels/wire.hpp has their arithmetic.
#pragma once

#include "base/types.hpp"

namespace ringlet::core {

// Each is one less than its ringlet_wire_t.
enum class WireFormat : std::uint8_t { exact, bf16, fp8, int8, int4 };
inline constexpr int wire_format_count = 5;

// So many neighbouring elements, called a group, share a scale.
inline constexpr std::uint32_t wire_group = 32;
// RINGLET_WIRE leaves smaller calls exact, since latency and not bandwidth limits them.
inline constexpr std::size_t wire_setting_from_bytes = 64 << 10;

constexpr std::uint32_t code_bits(WireFormat format) {
  return format == WireFormat::bf16 ? 16 : format == WireFormat::int4 ? 4 : 8;
}
constexpr bool has_scales(WireFormat format) { return format > WireFormat::bf16; }

constexpr std::size_t groups_in(std::size_t count) { return (count + wire_group - 1) / wire_group; }
constexpr std::uint32_t group_code_bytes(WireFormat format) {
  return wire_group * code_bits(format) / 8;
}

// An encoded payload is the codes of all its groups, the last one filled up with zeros, and then
// their scales, as bfloat16.
constexpr std::size_t encoded_bytes(WireFormat format, std::size_t count) {
  return groups_in(count) * (group_code_bytes(format) + (has_scales(format) ? 2 : 0));
}

// Whether the format serves such a reduction, and would send less.
constexpr bool narrows(WireFormat format, Type type, Op op) {
  const bool served = type == Type::float32 || type == Type::float16 || type == Type::bfloat16;
  return format != WireFormat::exact && served && (op == Op::sum || op == Op::average) &&
         code_bits(format) < 8 * size_of(type);
}

constexpr const char* name_of(WireFormat format) {
  constexpr const char* names[wire_format_count] = {"exact", "bf16", "fp8", "int8", "int4"};
  return names[static_cast<int>(format)];
}

}  // namespace ringlet::core
