// NCCL_TESTS_SPLIT and NCCL_TESTS_SPLIT_MASK, which cut a job into groups that each run the sweep
// at the same time. A process's number gives its *color*, and all ranks of one color are a group.
#pragma once

#include <string>

namespace ringlet::cli {

struct Split {
  enum class Operator { bit_and, bit_or, modulo, divide };

  // Refuses a value that it cannot read. As in nccl-tests, the mask wins if both are set.
  static Split from_environment();

  bool is_set() const { return !source.empty(); }
  int color_of(int process) const;
  // How many processes the smallest group has.
  int smallest_group(int processes) const;

  std::string source;  // the variable and its value, for the header
  Operator op = Operator::bit_and;
  int operand = 0;
};

}  // namespace ringlet::cli
