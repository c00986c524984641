// A Reduction with a wire format, one group at a time, for host and GPU. This defines the right
// bits: the vector kernels must equal it. docs/wire-formats.md has the rules and the error bounds.
#pragma once

#include "kernels/element.hpp"
#include "kernels/reduction.hpp"

namespace ringlet::core {

// The code that a group's largest magnitude gets.
constexpr float largest_code(WireFormat format) {
  return format == WireFormat::fp8 ? 448 : format == WireFormat::int8 ? 127 : 7;
}

// The scale of a group, as a bfloat16, from the bits of its largest magnitude. It is rounded up, so
// that no code overflows, and is normal, so that it has a reciprocal. A NaN scale makes the whole
// group NaN, and its codes are then 0.
RINGLET_HOST_DEVICE std::uint32_t scale_code(WireFormat format, std::uint32_t largest) {
  using Scale = NarrowFloat<Type::bfloat16>;
  if (largest >= float32_infinity) return Scale::nan;
  const float ideal = float_product(same_bits<float>(largest), 1 / largest_code(format));
  const std::uint32_t code = (same_bits<std::uint32_t>(ideal) + 0xffff) >> 16;
  return code < Scale::smallest_normal ? Scale::smallest_normal : code;
}

// Adding it to a small number rounds that to an integer, and leaves the integer in the low bits.
inline constexpr float integer_anchor = 0x1.8p23F;

template <WireFormat format>
RINGLET_HOST_DEVICE std::uint32_t encode_value(float scaled) {
  if constexpr (format == WireFormat::bf16) return round_float<Type::bfloat16>(scaled);
  if constexpr (format == WireFormat::fp8) return round_float<Type::float8_e4m3>(scaled);
  return same_bits<std::uint32_t>(float_sum(scaled, integer_anchor)) &
         ((1U << code_bits(format)) - 1);
}

template <WireFormat format>
RINGLET_HOST_DEVICE float decode_value(std::uint32_t code) {
  if constexpr (format == WireFormat::bf16) return widen_float<Type::bfloat16>(code);
  if constexpr (format == WireFormat::fp8) return widen_float<Type::float8_e4m3>(code);
  constexpr int spare = 32 - code_bits(format);
  return static_cast<float>(static_cast<std::int32_t>(code << spare) >> spare);
}

// Where a group's codes hold an element. Byte i of int4 has element i, and above it element i + 16,
// so that a vector unpacks without a shuffle.
constexpr std::uint32_t code_position(WireFormat format, std::uint32_t element) {
  return format == WireFormat::int4 ? element % 16 * 8 + element / 16 * 4
                                    : element * code_bits(format);
}

// Four words of a group, which is how much a GPU's thread moves at once.
struct Quad {
  std::uint32_t words[4];
};

// `Memory` has `Quad load(base, offset, bytes)`, which gives zeros beyond the first `bytes`, and
// `store(base, offset, quad, bytes)`. Both take any alignment, and any number of bytes from 1 on.
template <typename Memory>
class GroupReducer {
 public:
  RINGLET_HOST_DEVICE GroupReducer(const Reduction& work, std::uint32_t group)
      : work_(work),
        group_(group),
        count_(static_cast<std::uint32_t>(work.count) - group * wire_group) {}

  RINGLET_HOST_DEVICE void run() {
    // Adding -0 changes nothing, not even the sign of a zero.
    RINGLET_FULL_UNROLL
    for (float& value : values_) value = -0.0F;
    for (int port = 0; port < work_.input_count; ++port) add_input(port);
    if (work_.residual != nullptr) add_elements<Type::float32>(work_.residual);
    if (work_.divisor != 1) {
      RINGLET_FULL_UNROLL
      for (float& value : values_) value = divide(value, work_.divisor);
    }
    if (work_.encoded_outputs != 0) {
      if (work_.wire == WireFormat::bf16) encode<WireFormat::bf16>();
      if (work_.wire == WireFormat::fp8) encode<WireFormat::fp8>();
      if (work_.wire == WireFormat::int8) encode<WireFormat::int8>();
      if (work_.wire == WireFormat::int4) encode<WireFormat::int4>();
    }
    const Type type = work_.wide_output ? Type::float32 : work_.type;
    if (type == Type::float32) write_elements<Type::float32>();
    if (type == Type::float16) write_elements<Type::float16>();
    if (type == Type::bfloat16) write_elements<Type::bfloat16>();
  }

 private:
  RINGLET_HOST_DEVICE void add_input(int port) {
    const void* input = work_.inputs[port];
    if ((work_.encoded_inputs >> port & 1) != 0) {
      if (work_.wire == WireFormat::bf16) add_codes<WireFormat::bf16>(input);
      if (work_.wire == WireFormat::fp8) add_codes<WireFormat::fp8>(input);
      if (work_.wire == WireFormat::int8) add_codes<WireFormat::int8>(input);
      if (work_.wire == WireFormat::int4) add_codes<WireFormat::int4>(input);
      return;
    }
    const Type type = work_.wide_input && port == 0 ? Type::float32 : work_.type;
    if (type == Type::float32) add_elements<Type::float32>(input);
    if (type == Type::float16) add_elements<Type::float16>(input);
    if (type == Type::bfloat16) add_elements<Type::bfloat16>(input);
  }

  template <Type type>
  RINGLET_HOST_DEVICE void add_elements(const void* input) {
    constexpr std::uint32_t size = size_of(type);
    RINGLET_FULL_UNROLL
    for (std::uint32_t first = 0; first < wire_group; first += sizeof(Quad) / size) {
      const Quad quad = first < count_ ? Memory::load(input, (group_ * wire_group + first) * size,
                                                      (count_ - first) * size)
                                       : Quad{};
      RINGLET_FULL_UNROLL
      for (std::uint32_t i = 0; i < sizeof(Quad) / size; ++i) {
        const std::uint32_t bits = quad.words[i * size / 4] >> (i * size % 4 * 8);
        if constexpr (size == 4) add(first + i, same_bits<float>(bits));
        if constexpr (size == 2) add(first + i, widen_float<type>(bits & 0xffff));
      }
    }
  }

  template <Type type>
  RINGLET_HOST_DEVICE void write_elements() const {
    constexpr std::uint32_t size = size_of(type);
    RINGLET_FULL_UNROLL
    for (std::uint32_t first = 0; first < wire_group; first += sizeof(Quad) / size) {
      Quad quad{};
      RINGLET_FULL_UNROLL
      for (std::uint32_t i = 0; i < sizeof(Quad) / size; ++i) {
        const Stored<type> element = narrow<type>(values_[first + i]);
        if constexpr (size == 4) quad.words[i] = same_bits<std::uint32_t>(element);
        if constexpr (size == 2) quad.words[i / 2] |= std::uint32_t{element} << (i % 2 * 16);
      }
      if (first < count_)
        write(~work_.encoded_outputs, (group_ * wire_group + first) * size, quad,
              (count_ - first) * size);
    }
  }

  template <WireFormat format>
  RINGLET_HOST_DEVICE void add_codes(const void* input) {
    float scale = 1;
    if constexpr (has_scales(format))
      scale = widen_float<Type::bfloat16>(Memory::load(input, scale_offset(format), 2).words[0]);
    RINGLET_FULL_UNROLL
    for (std::uint32_t quad = 0; quad < Codes<format>::count; ++quad) {
      const Codes<format> codes{Memory::load(input, codes_offset<format>(quad), sizeof(Quad))};
      RINGLET_FULL_UNROLL
      for (std::uint32_t i = quad * Codes<format>::span; i < (quad + 1) * Codes<format>::span; ++i)
        add(i, codes.decode(i, scale));
    }
  }

  // Leaves in values_ what a peer will decode.
  template <WireFormat format>
  RINGLET_HOST_DEVICE void encode() {
    float scale = 1;
    if constexpr (has_scales(format)) {
      const std::uint32_t code = scale_code(format, largest_magnitude());
      write(work_.encoded_outputs, scale_offset(format), Quad{{code}}, 2);
      scale = widen_float<Type::bfloat16>(code);
    }
    const float inverse = float_quotient(1.0F, scale);
    RINGLET_FULL_UNROLL
    for (std::uint32_t quad = 0; quad < Codes<format>::count; ++quad) {
      Codes<format> codes{};
      RINGLET_FULL_UNROLL
      for (std::uint32_t i = quad * Codes<format>::span; i < (quad + 1) * Codes<format>::span;
           ++i) {
        const float scaled = has_scales(format) ? float_product(values_[i], inverse) : values_[i];
        codes.put(i, is_nan(scale) ? 0 : encode_value<format>(scaled));
      }
      RINGLET_FULL_UNROLL
      for (std::uint32_t& word : codes.quad.words) RINGLET_OPAQUE(word);
      write(work_.encoded_outputs, codes_offset<format>(quad), codes.quad, sizeof(Quad));
      RINGLET_FULL_UNROLL
      for (std::uint32_t first = quad * Codes<format>::span;
           first < (quad + 1) * Codes<format>::span; first += 4)
        keep_decoded(codes, first, scale);
    }
  }

  // For four elements.
  template <typename Encoded>
  RINGLET_HOST_DEVICE void keep_decoded(const Encoded& codes, std::uint32_t first, float scale) {
    Quad errors;
    RINGLET_FULL_UNROLL
    for (std::uint32_t i = 0; i < 4; ++i) {
      const float decoded = codes.decode(first + i, scale);
      errors.words[i] = rounding_error(values_[first + i], decoded);
      values_[first + i] = decoded;
    }
    if (work_.residual != nullptr && first < count_)
      Memory::store(work_.residual, (group_ * wire_group + first) * 4, errors,
                    (count_ - first) * 4);
  }

  // One quad of a group's codes. A GPU's thread has no registers to spare for more at once.
  template <WireFormat format>
  struct Codes {
    static constexpr std::uint32_t count = group_code_bytes(format) / sizeof(Quad);
    static constexpr std::uint32_t span = wire_group / count;  // elements
    Quad quad;

    RINGLET_HOST_DEVICE void put(std::uint32_t element, std::uint32_t code) {
      const std::uint32_t bit = code_position(format, element);
      quad.words[bit / 32 % 4] |= code << bit % 32;
    }
    RINGLET_HOST_DEVICE float decode(std::uint32_t element, float scale) const {
      const std::uint32_t bit = code_position(format, element);
      const std::uint32_t word = quad.words[bit / 32 % 4];
      const float value = decode_value<format>(word >> bit % 32 & ((1U << code_bits(format)) - 1));
      return has_scales(format) ? float_product(value, scale) : value;
    }
  };

  // As bits, among which a NaN is the largest.
  RINGLET_HOST_DEVICE std::uint32_t largest_magnitude() const {
    std::uint32_t largest = 0;
    RINGLET_FULL_UNROLL
    for (const float value : values_) {
      const std::uint32_t magnitude = same_bits<std::uint32_t>(value) & ~float32_sign;
      if (magnitude > largest) largest = magnitude;
    }
    return largest;
  }

  // Its bits, in the units of the sum. It is 0 where it would not be finite.
  RINGLET_HOST_DEVICE std::uint32_t rounding_error(float value, float decoded) const {
    const auto bits = same_bits<std::uint32_t>(
        float_product(float_sum(value, -decoded), static_cast<float>(work_.divisor)));
    return (bits & ~float32_sign) < float32_infinity ? bits : 0;
  }

  RINGLET_HOST_DEVICE void add(std::uint32_t element, float value) {
    values_[element] = float_sum(values_[element], value);
  }

  template <WireFormat format>
  RINGLET_HOST_DEVICE std::uint32_t codes_offset(std::uint32_t quad) const {
    return group_ * group_code_bytes(format) + quad * sizeof(Quad);
  }

  RINGLET_HOST_DEVICE std::uint32_t scale_offset(WireFormat format) const {
    return static_cast<std::uint32_t>(groups_in(work_.count)) * group_code_bytes(format) +
           2 * group_;
  }

  // To the outputs whose bits are in `ports`.
  RINGLET_HOST_DEVICE void write(unsigned ports, std::uint32_t offset, Quad quad,
                                 std::uint32_t bytes) const {
    RINGLET_ROLLED
    for (int port = 0; port < work_.output_count; ++port) {
      if ((ports >> port & 1) != 0 && work_.outputs[port] != nullptr)
        Memory::store(work_.outputs[port], offset, quad, bytes);
    }
  }

  const Reduction& work_;
  std::uint32_t group_;
  std::uint32_t count_;  // elements from this group's first to the end
  float values_[wire_group];
};

}  // namespace ringlet::core
