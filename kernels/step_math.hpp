// What a step computes. The host's executor and the GPU's kernels both ask here, so that they give
// the same bits. They differ only in how they find each port's memory.
#pragma once

#include "base/launch.hpp"
#include "kernels/host_device.hpp"
#include "kernels/reduction.hpp"

namespace ringlet::core {

// Sets all of `reduction` but its count, its pointers and its scales.
RINGLET_HOST_DEVICE void describe_step(Reduction& reduction, const Step& step,
                                       const Signature& signature, const Scaling& scaling) {
  // A contribution is scaled once, by the first step that reduces it.
  std::uint8_t scaled = 0;
  for (int i = 0; scaling.scales && step.reduces() && i < step.input_count; ++i) {
    if (step.inputs[i].raw) scaled |= 1U << i;
  }
  reduction.scaled = scaled;
  reduction.divisor = step.completes ? scaling.divisor : 1;
  reduction.type = signature.type;
  reduction.op = signature.op;
  reduction.input_count = step.input_count;
  reduction.output_count = step.output_count;
  reduction.wide_input = step.inputs[0].store == Store::scratch;
  reduction.wide_output = step.outputs[0].store == Store::scratch;
}

// The rest of describe_step, for a call with a wire format. `residual` is the step's slice of the
// call's, or null.
RINGLET_HOST_DEVICE void describe_encoding(Reduction& reduction, const Step& step, WireFormat wire,
                                           void* residual) {
  unsigned inputs = 0;
  unsigned outputs = 0;
  for (int i = 0; i < step.input_count; ++i) inputs |= unsigned{step.inputs[i].encoded} << i;
  for (int i = 0; i < step.output_count; ++i) outputs |= unsigned{step.outputs[i].encoded} << i;
  reduction.wire = wire;
  reduction.encoded_inputs = inputs;
  reduction.encoded_outputs = outputs;
  reduction.residual = outputs != 0 ? residual : nullptr;
}

// Whether a step with a wire format neither encodes, decodes nor adds.
RINGLET_HOST_DEVICE bool is_narrow_copy(const Reduction& reduction) {
  const unsigned all_outputs = (1U << reduction.output_count) - 1;
  return reduction.input_count == 1 &&
         reduction.encoded_outputs == (reduction.encoded_inputs != 0 ? all_outputs : 0);
}

// Where Store::payload lies in a lane's scratch, which is four pieces long. The accumulators of a
// type that has wire formats take at most two.
constexpr std::size_t payload_offset(std::size_t piece_bytes) { return 2 * piece_bytes; }

// The scale of a contribution that came in a frame with this header word. A rank's own
// contribution has the scale `scaling.factor`.
RINGLET_HOST_DEVICE double scale_of_frame(const Scaling& scaling, std::uint64_t word) {
  return scaling.own_factors ? same_bits<double>(word) : scaling.factor;
}

// Whether the outputs get the bytes of the one input, unchanged.
RINGLET_HOST_DEVICE bool is_copy(const Reduction& reduction) {
  return reduction.input_count == 1 && reduction.scaled == 0;
}

}  // namespace ringlet::core
