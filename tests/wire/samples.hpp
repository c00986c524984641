// Data that is hard on a wire format, and the bounds that docs/wire-formats.md states.
#pragma once

#include <cmath>
#include <random>
#include <vector>

#include "base/wire_format.hpp"
#include "tests/kernels/reference.hpp"

namespace ringlet::test {

inline constexpr core::WireFormat narrow_formats[] = {
    core::WireFormat::bf16, core::WireFormat::fp8, core::WireFormat::int8, core::WireFormat::int4};
inline constexpr core::Type narrowed_types[] = {core::Type::float32, core::Type::float16,
                                                core::Type::bfloat16};

enum class Spread { normal, heavy_tailed, wide };
inline constexpr Spread spreads[] = {Spread::normal, Spread::heavy_tailed, Spread::wide};

// Values that the type holds exactly, and whose sums cannot overflow. Some are zeros.
inline std::vector<double> samples(core::Type type, Spread spread, std::size_t count,
                                   std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal;
  std::cauchy_distribution<double> cauchy;
  const bool is_half = type == core::Type::float16;
  std::uniform_int_distribution<int> exponent(is_half ? -26 : -140, is_half ? 8 : 110);
  int shared = 0;
  std::vector<double> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    if (i % 50 == 0) shared = exponent(random);
    double value =
        spread == Spread::heavy_tailed ? std::fmod(cauchy(random), 2000) : normal(random);
    if (spread == Spread::wide) value = std::ldexp(value, shared - static_cast<int>(random() % 12));
    values[i] =
        i % 13 == 5 ? 0 : core::reference::value_of(type, core::reference::nearest(type, value));
  }
  return values;
}

// Of one rounding of `value`, in a group whose largest magnitude is `largest`.
inline double rounding_bound(core::WireFormat format, double value, double largest) {
  const double relative = format == core::WireFormat::bf16 ? std::abs(value) / 256
                          : format == core::WireFormat::fp8
                              ? std::max(std::abs(value) / 16, largest / 450000)
                          : format == core::WireFormat::int8 ? largest / 252
                                                             : largest / 13.8;
  return relative + 0x1p-127;
}

inline double largest_in_group(const std::vector<double>& values, std::size_t index,
                               std::size_t begin, std::size_t end) {
  double largest = 0;
  const std::size_t first = index - (index - begin) % 32;
  for (std::size_t i = first; i < std::min(first + 32, end); ++i)
    largest = std::max(largest, std::abs(values[i]));
  return largest;
}

inline std::vector<std::byte> pack(core::Type type, const std::vector<double>& values) {
  std::vector<std::byte> bytes;
  for (const double value : values) {
    const std::uint64_t bits = core::reference::nearest(type, value);
    for (std::size_t i = 0; i < core::size_of(type); ++i)
      bytes.push_back(static_cast<std::byte>(bits >> 8 * i));
  }
  return bytes;
}

inline std::vector<double> unpack(core::Type type, const std::vector<std::byte>& bytes) {
  const std::size_t size = core::size_of(type);
  std::vector<double> values;
  for (std::size_t at = 0; at < bytes.size(); at += size) {
    std::uint64_t bits = 0;
    for (std::size_t i = 0; i < size; ++i)
      bits |= static_cast<std::uint64_t>(bytes[at + i]) << 8 * i;
    values.push_back(core::reference::value_of(type, bits));
  }
  return values;
}

}  // namespace ringlet::test
