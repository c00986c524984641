// The data that a check sends, and the results that it must get, as pure functions of the rank and
// the element's index. An element is given as its bits.
//
// Values are hashes, cut to a range in which a reduction is exact in any order, so that results can
// be compared bit for bit. To stay in that range with many ranks, each element has a run of at most
// 8 "active" ranks, from a hashed start; the other ranks hold a value that changes nothing.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cli/perf/float_format.hpp"
#include "cli/perf/options.hpp"

namespace ringlet::cli {

// The factor that a rank brings to a pre-multiplied sum.
inline int scale_of(int rank) { return 2 - rank % 2; }

class Pattern {
 public:
  // Values repeat after this many elements, so that a large buffer is quick to fill. It is prime:
  // no usual size of a block or piece is a multiple, and so misplaced data is still wrong.
  static constexpr std::size_t period = 262'139;

  // Patterns with different seeds differ, so that data left from an earlier call is wrong.
  Pattern(const Series& series, int ranks, std::uint64_t seed);

  std::uint64_t input(int rank, std::size_t index) const;
  std::uint64_t reduced(std::size_t index) const;

  // Whether `bits`, which are not reduced(index), are right all the same. Only a floating-point
  // average that cannot be exact has such leeway: one rounding for each active rank.
  bool tolerates(std::size_t index, std::uint64_t bits) const;

  // For a floating-point sum or average: no less than the sum, over the ranks, of each one's
  // largest magnitude among `count` elements.
  double sum_of_largest(int count) const;

 private:
  std::uint64_t largest_float_term() const;
  std::uint64_t hash(int rank, std::size_t index) const;
  int first_active(std::size_t index) const;
  int rank_after(int rank) const { return rank + 1 == ranks_ ? 0 : rank + 1; }

  // Of an active rank. A signed integer is extended to 64 bits.
  std::uint64_t integer_term(int rank, std::size_t index) const;
  double float_term(int rank, std::size_t index, bool is_first) const;

  std::uint64_t integer_result(std::size_t index) const;
  double float_result(std::size_t index) const;

  core::Type type_;
  core::Op op_;
  bool reducing_;
  bool signed_;
  int width_;  // in bits
  int ranks_;
  int active_;
  std::uint64_t seed_;
  FloatFormat format_;  // of a floating-point type
};

}  // namespace ringlet::cli
