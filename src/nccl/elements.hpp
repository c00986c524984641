// NCCL's types and operators, in Ringlet's terms.
#pragma once

#include "abi.hpp"

namespace ringlet::nccl {

inline constexpr int built_in_ops = 5;

ringlet_type_t type_of(int datatype);
// Of one below built_in_ops.
ringlet_op_t op_of(int op);

// The value of one element. An integer is taken as signed, which wraps to the same products.
double value_of(const void* element, ringlet_type_t type);

// What ncclRedOpCreatePreMulSum makes.
struct Factor {
  ringlet_type_t type;
  double value;
  const void* read_later;  // where to find the value at each call, if it is not that

  // Sets the scale for a call on `input`. It waits for the stream if no kernel can read the value.
  void apply(ringlet_options_t& options, const void* input) const;
};

}  // namespace ringlet::nccl
