// The operators of element.hpp on vectors of accumulators, with the same bits.
#pragma once

#include <iterator>
#include <type_traits>

#include "kernels/element.hpp"
#include "kernels/host/simd/highway.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::core::HWY_NAMESPACE {

template <typename Vector>
HWY_INLINE Vector canonical_lanes(Vector values) {
  using Lane = hn::TFromV<Vector>;
  if constexpr (std::is_floating_point_v<Lane>) {
    const hn::DFromV<Vector> tag;
    const auto nan = hn::Set(hn::RebindToUnsigned<decltype(tag)>(),
                             sizeof(Lane) == 4 ? float32_nan : float64_nan);
    return hn::IfThenElse(hn::IsNaN(values), hn::BitCast(tag, nan), values);
  } else {
    return values;
  }
}

template <typename Vector>
HWY_INLINE Vector multiply_lanes(Vector a, Vector b) {
  const hn::DFromV<Vector> tag;
  if constexpr (std::is_floating_point_v<hn::TFromV<Vector>>) {
    return hn::Mul(a, b);
  } else if constexpr (sizeof(hn::TFromV<Vector>) == 1) {
    // x86 cannot multiply bytes, so the even and the odd ones are multiplied in 16 bits.
    const hn::Repartition<std::uint16_t, decltype(tag)> pairs;
    const auto x = hn::BitCast(pairs, a);
    const auto y = hn::BitCast(pairs, b);
    const auto low = hn::Set(pairs, 0xff);
    const auto odd = hn::Mul(hn::ShiftRight<8>(x), hn::AndNot(low, y));
    return hn::BitCast(tag, hn::Or(odd, hn::And(low, hn::Mul(x, y))));
  } else {
    const hn::RebindToUnsigned<decltype(tag)> bits;
    return hn::BitCast(tag, hn::Mul(hn::BitCast(bits, a), hn::BitCast(bits, b)));
  }
}

// As float_min. Highway's own Min treats NaN and -0 as each processor happens to.
template <typename Vector>
HWY_INLINE Vector float_min_lanes(Vector a, Vector b) {
  return hn::Or(hn::IfThenElse(hn::Lt(a, b), a, b), hn::IfThenElse(hn::Lt(b, a), b, a));
}

template <Op op, typename Vector>
HWY_INLINE Vector combine_lanes(Vector a, Vector b) {
  constexpr bool floats = std::is_floating_point_v<hn::TFromV<Vector>>;
  if constexpr (op == Op::sum) {
    return hn::Add(a, b);
  } else if constexpr (op == Op::product) {
    return multiply_lanes(a, b);
  } else if constexpr (op == Op::min && floats) {
    return float_min_lanes(a, b);
  } else if constexpr (op == Op::max && floats) {
    return hn::Neg(float_min_lanes(hn::Neg(a), hn::Neg(b)));
  } else if constexpr (op == Op::min) {
    return hn::Min(a, b);
  } else if constexpr (op == Op::max) {
    return hn::Max(a, b);
  } else if constexpr (op == Op::bit_and) {
    return hn::And(a, b);
  } else if constexpr (op == Op::bit_or) {
    return hn::Or(a, b);
  } else {
    static_assert(op == Op::bit_xor);
    return hn::Xor(a, b);
  }
}

// Divides vectors of Number by a whole number.
template <typename Number>
class Divisor {
 public:
  HWY_INLINE explicit Divisor(std::uint32_t divisor) : divisor_(divisor) {
    if constexpr (std::is_floating_point_v<Number>) {
      if (!is_one()) factor_ = is_power_of_two() ? 1 / Number(divisor) : Number(divisor);
    }
  }

  HWY_INLINE bool is_one() const { return divisor_ == 1; }

  template <typename Vector>
  HWY_INLINE Vector divide_lanes(Vector values) const {
    const hn::DFromV<Vector> tag;
    if constexpr (std::is_floating_point_v<Number>) {
      const Vector factor = hn::Set(tag, factor_);
      return is_power_of_two() ? hn::Mul(values, factor) : hn::Div(values, factor);
    } else {
      // No instruction set here divides vectors of integers.
      Number lanes[hn::MaxLanes(hn::DFromV<Vector>())];
      hn::StoreU(values, tag, lanes);
      divide_each(lanes, std::size(lanes), divisor_);
      return hn::LoadU(tag, lanes);
    }
  }

 private:
  // Only a power of two has an exact reciprocal, by which multiplying gives the quotient's bits.
  HWY_INLINE bool is_power_of_two() const { return (divisor_ & (divisor_ - 1)) == 0; }

  HWY_NOINLINE static void divide_each(Number* values, std::size_t count, std::uint32_t divisor) {
    for (std::size_t i = 0; i < count; ++i) values[i] = divide(values[i], divisor);
  }

  std::uint32_t divisor_;
  Number factor_ = 1;
};

}  // namespace ringlet::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
