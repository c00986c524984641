// The backend's collectives that only move data: broadcast, gather, scatter, all_gather and
// all_to_all.
//
// All ranks must make the same C call. Where a rank cannot tell whether the others' blocks are
// even, it makes the uneven one.
#pragma once

#include "backend.hpp"

namespace ringlet::pytorch {

inline WorkPointer Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  const at::Tensor& tensor = only("broadcast's tensor list", tensors);
  check_root(options.rootRank, size_);
  const bool is_root = options.rootRank == rank_;
  Buffers buffers;
  const Span span = is_root ? buffers.input(tensor) : buffers.output(tensor);
  if (is_root) buffers.report(tensor);
  return run(describe(OpType::BROADCAST, options), buffers, [=](Context c) {
    return ringlet_broadcast(c.comm, span.data, span.data, span.count, span.type, options.rootRank,
                             c.options, c.request);
  });
}

inline WorkPointer Backend::gather(TensorLists& outputs, Tensors& inputs,
                                   const c10d::GatherOptions& options) {
  const at::Tensor& input = only("gather's input list", inputs);
  check_root(options.rootRank, size_);
  Buffers buffers;
  const Span in = buffers.input(input);
  Blocks out;
  if (options.rootRank == rank_) {
    const Tensors& list = only("gather's list of output lists", outputs);
    check_length("gather's output list", list.size(), size_);
    check_holds("gather's output for this rank", list[rank_], 1, input);
    out = buffers.outputs(list, input, Spacing::any);
  }
  return run(describe(OpType::GATHER, options), buffers, [=](Context c) {
    return ringlet_gatherv(c.comm, in.data, in.count, out.data, out.counts.data(),
                           out.offsets.data(), in.type, options.rootRank, c.options, c.request);
  });
}

inline WorkPointer Backend::gather_into_tensor(at::Tensor& output, at::Tensor& input,
                                               const c10d::GatherOptions& options) {
  check_root(options.rootRank, size_);
  Buffers buffers;
  const Span in = buffers.input(input);
  Span out;
  if (options.rootRank == rank_) {
    check_holds("gather's output", output, size_, input);
    out = buffers.output(output);
  }
  return run(describe(OpType::GATHER, options), buffers, [=](Context c) {
    return ringlet_gather(c.comm, in.data, out.data, in.count, in.type, options.rootRank, c.options,
                          c.request);
  });
}

inline WorkPointer Backend::scatter(Tensors& outputs, TensorLists& inputs,
                                    const c10d::ScatterOptions& options) {
  const at::Tensor& output = only("scatter's output list", outputs);
  check_root(options.rootRank, size_);
  Buffers buffers;
  const Span out = buffers.output(output);
  Blocks in;
  if (options.rootRank == rank_) {
    const Tensors& list = only("scatter's list of input lists", inputs);
    check_length("scatter's input list", list.size(), size_);
    check_holds("scatter's output", output, 1, list[rank_]);
    in = buffers.inputs(list, output, Spacing::any);
  }
  return run(describe(OpType::SCATTER, options), buffers, [=](Context c) {
    return ringlet_scatterv(c.comm, in.data, in.counts.data(), in.offsets.data(), out.data,
                            out.count, out.type, options.rootRank, c.options, c.request);
  });
}

// outputs[i] has a tensor for each rank's inputs[i].
inline WorkPointer Backend::all_gather_lists(OpType kind, const TensorLists& outputs,
                                             const Tensors& inputs,
                                             const c10d::AllgatherOptions& options) {
  Buffers buffers;
  c10::SmallVector<Span, 1> ins;
  std::vector<Blocks> outs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_length("all_gather's output list", outputs[i].size(), size_);
    check_holds("all_gather's output for this rank", outputs[i][rank_], 1, inputs[i]);
    ins.push_back(buffers.input(inputs[i]));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    outs.push_back(buffers.outputs(outputs[i], inputs[i], Spacing::packed));
  }
  return run_together(describe(kind, options), buffers, ins.size(), [=](Context c, size_t i) {
    const Span& in = ins[i];
    const Blocks& out = outs[i];
    return all_equal(out.counts) ? ringlet_all_gather(c.comm, in.data, out.data, in.count, in.type,
                                                      c.options, c.request)
                                 : ringlet_all_gatherv(c.comm, in.data, out.data, out.counts.data(),
                                                       nullptr, in.type, c.options, c.request);
  });
}

inline WorkPointer Backend::allgather(TensorLists& outputs, Tensors& inputs,
                                      const c10d::AllgatherOptions& options) {
  check_length("all_gather's input list", inputs.size(), 1);
  check_length("all_gather's list of output lists", outputs.size(), 1);
  return all_gather_lists(OpType::ALLGATHER, outputs, inputs, options);
}

// Here c10d nests the other way: outputs[rank] has a tensor for each input.
inline WorkPointer Backend::allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                                const c10d::AllgatherOptions& options) {
  check_length("all_gather_coalesced's list of output lists", outputs.size(), size_);
  TensorLists by_input(inputs.size());
  for (const Tensors& list : outputs) {
    check_length("an output list of all_gather_coalesced", list.size(), inputs.size());
    for (size_t i = 0; i < list.size(); ++i) by_input[i].push_back(list[i]);
  }
  return all_gather_lists(OpType::ALLGATHER_COALESCED, by_input, inputs, options);
}

inline WorkPointer Backend::all_gather_each(OpType kind, at::TensorList outputs,
                                            at::TensorList inputs,
                                            const c10d::AllgatherOptions& options) {
  check_length("all_gather's output list", outputs.size(), inputs.size());
  Buffers buffers(calls_collide(inputs, outputs));
  c10::SmallVector<Span, 1> ins;
  c10::SmallVector<Span, 1> outs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_holds("all_gather's output", outputs[i], size_, inputs[i]);
    ins.push_back(buffers.input(inputs[i]));
    outs.push_back(buffers.output(outputs[i]));
  }
  return run_together(describe(kind, options), buffers, ins.size(), [=](Context c, size_t i) {
    return ringlet_all_gather(c.comm, ins[i].data, outs[i].data, ins[i].count, ins[i].type,
                              c.options, c.request);
  });
}

inline WorkPointer Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                            const c10d::AllgatherOptions& options) {
  return all_gather_each(OpType::_ALLGATHER_BASE, output, input, options);
}

inline WorkPointer Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                            const c10d::AllgatherOptions& options) {
  return all_gather_each(OpType::COALESCED, outputs, inputs, options);
}

inline WorkPointer Backend::alltoall(Tensors& outputs, Tensors& inputs,
                                     const c10d::AllToAllOptions& options) {
  check_length("all_to_all's input list", inputs.size(), size_);
  check_length("all_to_all's output list", outputs.size(), size_);
  Buffers buffers;
  const Blocks in = buffers.inputs(inputs, inputs.front(), Spacing::any);
  const Blocks out = buffers.outputs(outputs, inputs.front(), Spacing::any);
  const ringlet_type_t type = wire_type(inputs.front().scalar_type());
  return run(describe(OpType::ALLTOALL, options), buffers, [=](Context c) {
    return ringlet_all_to_allv(c.comm, in.data, in.counts.data(), in.offsets.data(), out.data,
                               out.counts.data(), out.offsets.data(), type, c.options, c.request);
  });
}

inline WorkPointer Backend::alltoall_base(at::Tensor& output, at::Tensor& input,
                                          std::vector<int64_t>& output_splits,
                                          std::vector<int64_t>& input_splits,
                                          const c10d::AllToAllOptions& options) {
  Buffers::check_same_type(output, input);
  Buffers buffers;
  const Span in = buffers.input(input);
  const Span out = buffers.output(output);
  const auto in_counts = split_counts("input_split_sizes", input_splits, input, in, size_);
  const auto out_counts = split_counts("output_split_sizes", output_splits, output, out, size_);
  return run(describe(OpType::ALLTOALL_BASE, options), buffers, [=](Context c) {
    return ringlet_all_to_allv(c.comm, in.data, in_counts.data(), nullptr, out.data,
                               out_counts.data(), nullptr, in.type, c.options, c.request);
  });
}

}  // namespace ringlet::pytorch
