// PyTorch's element types and operators, in Ringlet's terms.
#pragma once

#include <c10/core/ScalarType.h>

#include <optional>
#include <string>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "errors.hpp"

namespace ringlet::pytorch {

// A complex number counts as two of its parts.
inline std::optional<ringlet_type_t> arithmetic_type(at::ScalarType type) {
  switch (c10::toRealValueType(type)) {
    case at::kChar:
      return RINGLET_INT8;
    case at::kByte:
      return RINGLET_UINT8;
    case at::kShort:
      return RINGLET_INT16;
    case at::kUInt16:
      return RINGLET_UINT16;
    case at::kInt:
      return RINGLET_INT32;
    case at::kUInt32:
      return RINGLET_UINT32;
    case at::kLong:
      return RINGLET_INT64;
    case at::kUInt64:
      return RINGLET_UINT64;
    case at::kBool:
      return RINGLET_BOOL;
    case at::kFloat8_e4m3fn:
      return RINGLET_FLOAT8_E4M3;
    case at::kFloat8_e5m2:
      return RINGLET_FLOAT8_E5M2;
    case at::kHalf:
      return RINGLET_FLOAT16;
    case at::kBFloat16:
      return RINGLET_BFLOAT16;
    case at::kFloat:
      return RINGLET_FLOAT32;
    case at::kDouble:
      return RINGLET_FLOAT64;
    default:
      return std::nullopt;
  }
}

// A type that Ringlet lacks travels as bytes.
inline ringlet_type_t wire_type(at::ScalarType type) {
  return arithmetic_type(type).value_or(RINGLET_UINT8);
}

inline ringlet_op_t to_op(const c10d::ReduceOp& op) {
  switch (op.op_) {
    case c10d::ReduceOp::SUM:
      return RINGLET_SUM;
    case c10d::ReduceOp::AVG:
      return RINGLET_AVERAGE;
    case c10d::ReduceOp::PRODUCT:
      return RINGLET_PRODUCT;
    case c10d::ReduceOp::MIN:
      return RINGLET_MIN;
    case c10d::ReduceOp::MAX:
      return RINGLET_MAX;
    case c10d::ReduceOp::BAND:
      return RINGLET_BIT_AND;
    case c10d::ReduceOp::BOR:
      return RINGLET_BIT_OR;
    case c10d::ReduceOp::BXOR:
      return RINGLET_BIT_XOR;
    case c10d::ReduceOp::PREMUL_SUM:
      return RINGLET_PREMUL_SUM;
    default:
      fail("ReduceOp number " + std::to_string(op.op_) + " is not an operator");
  }
}

// The operator with which to reduce elements of `type`, if that means anything.
inline ringlet_op_t reduction(const c10d::ReduceOp& reduce_op, at::ScalarType type) {
  const ringlet_op_t op = to_op(reduce_op);
  if (!arithmetic_type(type)) {
    fail(std::string("tensors of type ") + c10::toString(type) + " can be moved but not reduced");
  }
  const bool linear = op == RINGLET_SUM || op == RINGLET_AVERAGE || op == RINGLET_PREMUL_SUM;
  if (c10::isComplexType(type) && !linear) {
    fail(std::string("complex tensors cannot be reduced with ") + ringlet_op_name(op));
  }
  return op;
}

inline const c10d::NCCLPreMulSumSupplement& factor_of(const c10d::ReduceOp& op) {
  if (!op.supplement_) fail("ReduceOp.PREMUL_SUM was given no factor");
  // Nothing else derives from the supplement's base, and its type is not exported for dynamic_cast.
  return static_cast<const c10d::NCCLPreMulSumSupplement&>(*op.supplement_);
}

}  // namespace ringlet::pytorch
