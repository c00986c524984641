// One fused operation on memory: combine some inputs, element by element, and store the result in
// some outputs. A plain struct, shared by the host and GPU kernels. docs/numerics.md has the rules.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/wire_format.hpp"

namespace ringlet::core {

// Each element is computed in the type's accumulator (float32 for narrow floats, else the type) as
//
//   ((x[0] OP x[1]) OP x[2] ...) / divisor,   where x[i] is input i, times scales[i] if scaled,
//
// and rounded once. Pointers may have any alignment. An output may be exactly one of the inputs if
// their elements have the same size; nothing else may overlap.
struct Reduction {
  const void* inputs[max_ports];
  void* outputs[max_ports];
  double scales[max_ports];  // read only where `scaled` says; converted to the accumulator first
  std::size_t count = 0;
  std::uint32_t divisor = 1;
  Type type = Type::float32;
  Op op = Op::sum;  // average and premul_sum count as sum, and only a sum is scaled or divided
  std::uint8_t input_count = 0;   // 1 or more
  std::uint8_t output_count = 0;  // 1 or more
  std::uint8_t scaled = 0;        // bit i: input i is multiplied by scales[i]
  bool wide_input = false;        // inputs[0] holds accumulators, not elements
  bool wide_output = false;       // the one output takes accumulators, unrounded

  // Only the kernels for wire formats read these. Their sum is never scaled, and where an output is
  // encoded, the other outputs get the values that it decodes to.
  WireFormat wire = WireFormat::exact;
  std::uint8_t encoded_inputs = 0;  // bit i: port i holds an encoded payload
  std::uint8_t encoded_outputs = 0;
  // Null, or float32 that is added to the sum, and is then replaced by the error of encoding it.
  void* residual = nullptr;
};

constexpr std::size_t accumulator_size(Type type) {
  return is_narrow_float(type) ? sizeof(float) : size_of(type);
}

}  // namespace ringlet::core
