#include "cli/perf/pattern.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace ringlet::cli {
namespace {

using core::Op;
using core::Type;

constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;

std::uint64_t scramble(std::uint64_t bits) {
  for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 32) * golden_ratio;
  return bits ^ bits >> 32;
}

bool is_signed(Type type) {
  return type == Type::int8 || type == Type::int16 || type == Type::int32 || type == Type::int64;
}

// What each operator means on bool.
Op logical(Op op) {
  if (op == Op::sum || op == Op::max) return Op::bit_or;
  return op == Op::product || op == Op::min ? Op::bit_and : op;
}

bool is_idempotent(Op op) {
  return op == Op::min || op == Op::max || op == Op::bit_and || op == Op::bit_or;
}

std::uint64_t low_bits(std::uint64_t bits, int count) {
  return bits << (64 - count) >> (64 - count);
}

}  // namespace

Pattern::Pattern(const Series& series, int ranks, std::uint64_t seed)
    : type_(series.type),
      op_(type_ == Type::boolean ? logical(series.op) : series.op),
      reducing_(is_reducing(series.collective)),
      signed_(is_signed(type_)),
      width_(type_ == Type::boolean ? 1 : static_cast<int>(size_of(type_)) * 8),
      ranks_(ranks),
      active_(std::min(ranks, is_float(type_) && width_ == 8 ? 4 : 8)),
      seed_(scramble(seed + 1)),
      format_(is_float(type_) ? type_ : Type::float32) {}

std::uint64_t Pattern::hash(int rank, std::size_t index) const {
  return scramble(seed_ + (static_cast<std::uint64_t>(rank) << 48) + index % period);
}

int Pattern::first_active(std::size_t index) const {
  return static_cast<int>((hash(ranks_, index) >> 32) * ranks_ >> 32);
}

std::uint64_t Pattern::integer_term(int rank, std::size_t index) const {
  std::uint64_t bits = hash(rank, index);
  if (op_ == Op::product) bits |= 1;  // even factors would soon make it 0
  if (op_ == Op::bit_and || op_ == Op::bit_or) {
    // Most bits are the operator's identity, so that each rank alone decides some of the result's.
    if (active_ > 2) bits &= std::rotl(bits, 21) & std::rotl(bits, 42);
    if (op_ == Op::bit_and) bits = ~bits;
  }
  const int unused = 64 - width_ + (op_ == Op::average ? 3 : 0);  // 8 terms must not wrap
  return signed_ ? static_cast<std::int64_t>(bits) >> unused : bits >> unused;
}

double Pattern::float_term(int rank, std::size_t index, bool is_first) const {
  const std::uint64_t bits = hash(rank, index);
  const double sign = op_ != Op::average && (bits & 1) != 0 ? -1 : 1;
  const std::uint64_t exact_limit = std::uint64_t{1} << format_.precision();
  if (op_ == Op::product) {
    // One factor has a full significand, and the others are powers of two.
    constexpr double powers[] = {0.5, 1, 2};
    if (!is_first) return sign * powers[(bits >> 1) % 3];
    const std::uint64_t significand = (bits >> 1 & (exact_limit - 1)) | exact_limit / 2;
    return sign * static_cast<double>(significand) / static_cast<double>(exact_limit);
  }
  return sign * static_cast<double>(1 + (bits >> 1 & (largest_float_term() - 1)));
}

std::uint64_t Pattern::largest_float_term() const {
  const std::uint64_t exact_limit = std::uint64_t{1} << format_.precision();
  if (is_idempotent(op_)) return exact_limit;
  return exact_limit >> (std::bit_width(active_ - 1U) + (op_ == Op::premul_sum ? 1 : 0));
}

double Pattern::sum_of_largest(int count) const {
  return std::min(ranks_, count * active_) * static_cast<double>(largest_float_term());
}

std::uint64_t Pattern::input(int rank, std::size_t index) const {
  if (!reducing_) return low_bits(hash(rank, index), width_);
  const int first = first_active(index);
  if (rank - first + (rank < first ? ranks_ : 0) >= active_) {
    if (is_idempotent(op_)) return input(first, index);
    if (op_ != Op::product) return 0;
    return is_float(type_) ? format_.encode(1) : 1;
  }
  if (is_float(type_)) return format_.encode(float_term(rank, index, rank == first));
  return low_bits(integer_term(rank, index), width_);
}

std::uint64_t Pattern::integer_result(std::size_t index) const {
  const auto less = [this](std::uint64_t left, std::uint64_t right) {
    return signed_ ? static_cast<std::int64_t>(left) < static_cast<std::int64_t>(right)
                   : left < right;
  };
  std::uint64_t result = 0;
  for (int i = 0, rank = first_active(index); i < active_; ++i, rank = rank_after(rank)) {
    const std::uint64_t term =
        integer_term(rank, index) * (op_ == Op::premul_sum ? scale_of(rank) : 1);
    switch (i == 0 ? Op::sum : op_) {
      case Op::product:
        result *= term;
        break;
      case Op::min:
        result = std::min(result, term, less);
        break;
      case Op::max:
        result = std::max(result, term, less);
        break;
      case Op::bit_and:
        result &= term;
        break;
      case Op::bit_or:
        result |= term;
        break;
      case Op::bit_xor:
        result ^= term;
        break;
      default:
        result += term;
    }
  }
  if (op_ != Op::average) return result;
  return signed_ ? static_cast<std::int64_t>(result) / ranks_ : result / ranks_;
}

double Pattern::float_result(std::size_t index) const {
  double result = 0;
  for (int i = 0, rank = first_active(index); i < active_; ++i, rank = rank_after(rank)) {
    const double term =
        float_term(rank, index, i == 0) * (op_ == Op::premul_sum ? scale_of(rank) : 1);
    switch (i == 0 ? Op::sum : op_) {
      case Op::product:
        result *= term;
        break;
      case Op::min:
        result = std::min(result, term);
        break;
      case Op::max:
        result = std::max(result, term);
        break;
      default:
        result += term;
    }
  }
  return op_ == Op::average ? result / ranks_ : result;
}

std::uint64_t Pattern::reduced(std::size_t index) const {
  return is_float(type_) ? format_.encode(float_result(index))
                         : low_bits(integer_result(index), width_);
}

bool Pattern::tolerates(std::size_t index, std::uint64_t bits) const {
  if (!reducing_ || !is_float(type_) || op_ != Op::average) return false;
  const bool divides_exactly = std::has_single_bit(static_cast<unsigned>(ranks_));
  if (divides_exactly && ranks_ * format_.tiniest() <= 1) return false;
  // The terms are positive, so no partial result exceeds the whole. The division itself rounds
  // twice more in the accumulator, which counts only where that is no wider than the type.
  const double exact = float_result(index);
  const int roundings = active_ + (is_narrow_float(type_) ? 0 : 2);
  const double each = std::max(std::ldexp(exact, -format_.precision()), format_.tiniest());
  const double value = format_.decode(bits);
  return !std::signbit(value) && std::abs(value - exact) <= roundings * each;
}

}  // namespace ringlet::cli
