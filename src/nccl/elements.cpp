#include "elements.hpp"

#include <bit>
#include <cmath>

#include "cuda.hpp"
#include "errors.hpp"

namespace ringlet::nccl {
namespace {

double narrow_float(std::uint64_t bits, int exponent_bits, int fraction_bits, bool has_infinity) {
  const int unit = 1 << fraction_bits;
  const int top = (1 << exponent_bits) - 1;
  const int fraction = static_cast<int>(bits) % unit;
  const int exponent = static_cast<int>(bits >> fraction_bits) & top;
  double value = std::ldexp(fraction + (exponent == 0 ? 0 : unit),
                            std::max(exponent, 1) - top / 2 - fraction_bits);
  if (exponent == top && (has_infinity || fraction == unit - 1))
    value = fraction == 0 ? INFINITY : NAN;
  return bits >> (exponent_bits + fraction_bits) != 0 ? -value : value;
}

}  // namespace

ringlet_type_t type_of(int datatype) {
  constexpr ringlet_type_t types[] = {RINGLET_INT8,     RINGLET_UINT8,       RINGLET_INT32,
                                      RINGLET_UINT32,   RINGLET_INT64,       RINGLET_UINT64,
                                      RINGLET_FLOAT16,  RINGLET_FLOAT32,     RINGLET_FLOAT64,
                                      RINGLET_BFLOAT16, RINGLET_FLOAT8_E4M3, RINGLET_FLOAT8_E5M2};
  if (datatype < 0 || datatype >= std::ssize(types))
    fail(Result::invalid_argument, "datatype is {}, which is no ncclDataType_t", datatype);
  return types[datatype];
}

ringlet_op_t op_of(int op) {
  constexpr ringlet_op_t ops[built_in_ops] = {RINGLET_SUM, RINGLET_PRODUCT, RINGLET_MAX,
                                              RINGLET_MIN, RINGLET_AVERAGE};
  return ops[op];
}

double value_of(const void* element, ringlet_type_t type) {
  const std::size_t bytes = ringlet_type_size(type);
  std::uint64_t bits = 0;
  std::memcpy(&bits, element, bytes);
  switch (type) {
    case RINGLET_FLOAT8_E4M3:
      return narrow_float(bits, 4, 3, false);
    case RINGLET_FLOAT8_E5M2:
      return narrow_float(bits, 5, 2, true);
    case RINGLET_FLOAT16:
      return narrow_float(bits, 5, 10, true);
    case RINGLET_BFLOAT16:
      return narrow_float(bits, 8, 7, true);
    case RINGLET_FLOAT32:
      return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    case RINGLET_FLOAT64:
      return std::bit_cast<double>(bits);
    default:
      const std::size_t unused = 64 - 8 * bytes;
      const std::int64_t whole = static_cast<std::int64_t>(bits << unused) >> unused;
      constexpr std::int64_t exact = std::int64_t{1} << 53;
      if (whole > exact || whole < -exact)
        fail(Result::invalid_argument, "the factor is {}, but must be within 2^53", whole);
      return static_cast<double>(whole);
  }
}

void Factor::apply(ringlet_options_t& options, const void* input) const {
  options.scale = value;
  if (read_later == nullptr) return;
  const std::optional<int> gpu = cuda::gpu_of(read_later);
  if (gpu && gpu == cuda::gpu_of(input) && type != RINGLET_INT64 && type != RINGLET_UINT64) {
    options.device_scale = read_later;
    return;
  }
  std::uint64_t element = 0;
  cuda::read_in_order(&element, read_later, ringlet_type_size(type),
                      static_cast<Stream>(options.stream));
  options.scale = value_of(&element, type);
}

}  // namespace ringlet::nccl
