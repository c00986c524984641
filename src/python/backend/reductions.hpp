// The backend's calls that reduce: all_reduce, reduce and reduce_scatter.
#pragma once

#include "backend.hpp"

namespace ringlet::pytorch {

inline WorkPointer Backend::all_reduce_each(OpType kind, at::TensorList tensors,
                                            const c10d::AllreduceOptions& options) {
  Buffers buffers(calls_collide(tensors, tensors));
  c10::SmallVector<Span, 1> spans;
  ringlet_op_t op = RINGLET_SUM;
  for (const at::Tensor& tensor : tensors) {
    op = reduction(options.reduceOp, tensor.scalar_type());
    spans.push_back(buffers.in_place(tensor));
  }
  const Launch launch = describe_reduction(kind, options, buffers);
  return run_together(launch, buffers, spans.size(), [=](Context c, size_t i) {
    const Span& span = spans[i];
    return ringlet_all_reduce(c.comm, span.data, span.data, span.count, span.type, op, c.options,
                              c.request);
  });
}

inline WorkPointer Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  const at::Tensor& tensor = only("all_reduce's tensor list", tensors);
  if (tensor.is_sparse()) return allreduce_sparse(tensors, options);
  const ringlet_op_t op = reduction(options.reduceOp, tensor.scalar_type());
  Buffers buffers;
  const Span span = buffers.in_place(tensor);
  return run(describe_reduction(OpType::ALLREDUCE, options, buffers), buffers, [=](Context c) {
    return ringlet_all_reduce(c.comm, span.data, span.data, span.count, span.type, op, c.options,
                              c.request);
  });
}

inline WorkPointer Backend::allreduce_coalesced(Tensors& tensors,
                                                const c10d::AllreduceCoalescedOptions& options) {
  return all_reduce_each(OpType::ALLREDUCE_COALESCED, tensors, options);
}

inline WorkPointer Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  const at::Tensor& tensor = only("reduce's tensor list", tensors);
  check_root(options.rootRank, size_);
  const ringlet_op_t op = reduction(options.reduceOp, tensor.scalar_type());
  const bool is_root = options.rootRank == rank_;
  Buffers buffers;
  const Span span = is_root ? buffers.in_place(tensor) : buffers.input(tensor);
  if (!is_root) buffers.report(tensor);
  const Launch launch = describe_reduction(OpType::REDUCE, options, buffers);
  return run(launch, buffers, [=](Context c) {
    return ringlet_reduce(c.comm, span.data, is_root ? span.data : nullptr, span.count, span.type,
                          op, options.rootRank, c.options, c.request);
  });
}

inline WorkPointer Backend::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                           const c10d::ReduceScatterOptions& options) {
  const at::Tensor& output = only("reduce_scatter's output list", outputs);
  const Tensors& list = only("reduce_scatter's list of input lists", inputs);
  check_length("reduce_scatter's input list", list.size(), size_);
  check_holds("reduce_scatter's output", output, 1, list[rank_]);
  const ringlet_op_t op = reduction(options.reduceOp, output.scalar_type());
  Buffers buffers;
  const Span out = buffers.output(output);
  const Blocks in = buffers.inputs(list, output, Spacing::packed);
  const Launch launch = describe_reduction(OpType::REDUCE_SCATTER, options, buffers);
  return run(launch, buffers, [=](Context c) {
    // Every rank knows all the counts, so all choose the same form.
    return all_equal(in.counts)
               ? ringlet_reduce_scatter(c.comm, in.data, out.data, out.count, out.type, op,
                                        c.options, c.request)
               : ringlet_reduce_scatterv(c.comm, in.data, in.counts.data(), nullptr, out.data,
                                         out.type, op, c.options, c.request);
  });
}

inline WorkPointer Backend::reduce_scatter_each(OpType kind, at::TensorList outputs,
                                                at::TensorList inputs,
                                                const c10d::ReduceScatterOptions& options) {
  check_length("reduce_scatter's output list", outputs.size(), inputs.size());
  Buffers buffers(calls_collide(inputs, outputs));
  c10::SmallVector<Span, 1> ins;
  c10::SmallVector<Span, 1> outs;
  ringlet_op_t op = RINGLET_SUM;
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_holds("reduce_scatter's input", inputs[i], size_, outputs[i]);
    op = reduction(options.reduceOp, inputs[i].scalar_type());
    ins.push_back(buffers.input(inputs[i]));
    outs.push_back(buffers.output(outputs[i]));
  }
  const Launch launch = describe_reduction(kind, options, buffers);
  return run_together(launch, buffers, ins.size(), [=](Context c, size_t i) {
    return ringlet_reduce_scatter(c.comm, ins[i].data, outs[i].data, outs[i].count, outs[i].type,
                                  op, c.options, c.request);
  });
}

inline WorkPointer Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                                 const c10d::ReduceScatterOptions& options) {
  return reduce_scatter_each(OpType::_REDUCE_SCATTER_BASE, output, input, options);
}

inline WorkPointer Backend::reduce_scatter_tensor_coalesced(
    Tensors& outputs, Tensors& inputs, const c10d::ReduceScatterOptions& options) {
  return reduce_scatter_each(OpType::COALESCED, outputs, inputs, options);
}

}  // namespace ringlet::pytorch
