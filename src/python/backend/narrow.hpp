// The backend's average in a wire format, for the communication hook of ringlet/torch/hooks.py.
#pragma once

#include "backend.hpp"

namespace ringlet::pytorch {

inline WorkPointer Backend::average_narrow(const at::Tensor& tensor, ringlet_wire_t wire,
                                           const at::Tensor& residual) {
  c10d::AllreduceOptions options;
  options.reduceOp = c10d::ReduceOp::AVG;
  Buffers buffers;
  const Span span = buffers.in_place(tensor);
  if (residual.scalar_type() != at::kFloat || !residual.is_contiguous() ||
      residual.device() != tensor.device() || static_cast<size_t>(residual.numel()) != span.count)
    fail("the residual must be contiguous float32, with an element for each of the tensor's");
  const Launch launch = describe_reduction(OpType::ALLREDUCE, options, buffers);
  return run(launch, buffers, [=](Context c) {
    ringlet_options_t narrow = *c.options;
    narrow.wire = wire;
    narrow.residual = residual.mutable_data_ptr<float>();
    return ringlet_all_reduce(c.comm, span.data, span.data, span.count, span.type, RINGLET_AVERAGE,
                              &narrow, c.request);
  });
}

}  // namespace ringlet::pytorch
