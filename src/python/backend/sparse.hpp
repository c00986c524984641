// all_reduce of a sparse COO tensor: every rank gathers all entries, and adds them up alike.
//
// The ranks' numbers of entries size the buffers, so the call blocks even if it is asynchronous.
#pragma once

#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <numeric>

#include "backend.hpp"
#include "ringlet/monitor.h"

namespace ringlet::pytorch {

// For a call that is over or, on a GPU, in the current stream.
class FinishedWork final : public c10d::Work {
 public:
  FinishedWork(int rank, OpType kind, const at::Tensor& result)
      : c10d::Work(rank, kind),
        future_(c10::make_intrusive<c10::ivalue::Future>(
            c10::ListType::ofTensors(),
            result.is_cpu() ? std::vector<c10::Device>() : std::vector{result.device()})) {
    future_->markCompleted(c10::IValue(Tensors{result}));
  }

  bool isCompleted() override { return true; }
  bool wait(std::chrono::milliseconds /*timeout*/) override {
    future_->wait();  // makes the current stream wait
    synchronize();
    return true;
  }
  Tensors result() override { return future_->value().toTensorVector(); }
  Future getFuture() override { return future_; }

 private:
  const Future future_;
};

inline WorkPointer Backend::allreduce_sparse(Tensors& tensors,
                                             const c10d::AllreduceOptions& options) {
  const at::Tensor& tensor = only("all_reduce's tensor list", tensors);
  const ringlet_op_t op = reduction(options.reduceOp, tensor.scalar_type());
  if (op != RINGLET_SUM)
    fail(std::string("sparse tensors can be summed, but not reduced with ") + ringlet_op_name(op));
  launcher_.refuse_in_batch("a sparse all_reduce");
  const std::shared_ptr<void> event =
      is_profiling()
          ? start_event(aliases_.of(tensor.is_cuda()) + ":" + title_of(OpType::_ALLREDUCE_SPARSE),
                        tensor)
          : nullptr;
  const at::AutoDispatchBelowAutograd guard;
  const at::Tensor own = tensor.coalesce();
  // Ranks whose shapes differ get an error that shows them.
  const std::string label =
      c10::str("sparse ", own.sizes(), " with ", own.sparse_dim(), " sparse dimensions")
          .substr(0, RINGLET_MAX_LABEL_BYTES);
  Launch launch{.kind = OpType::_ALLREDUCE_SPARSE,
                .asynchronous = false,
                .timeout = timeout_for(options.timeout),
                .label = label.c_str()};

  const size_t entries = own._nnz();
  std::vector<size_t> counts(size_);
  Buffers none;
  if (Recorder::instance().is_on()) none.entries = {entry_for(launch, tensor, tensor)};
  launcher_.run(launch, none, [&](Context c) {
    return ringlet_all_gather(c.comm, &entries, counts.data(), 1, RINGLET_UINT64, c.options,
                              c.request);
  });
  // RINGLET_CHECK=finite looks only at a reduction's inputs, so the values go through one.
  if (ringlet_comm_check_setting(group_->open_communicator().get(), RINGLET_CHECK_FINITE) > 0 &&
      !at::isIntegralType(own.scalar_type(), true)) {
    std::vector<int64_t> sizes = own._values().sizes().vec();
    sizes[0] = static_cast<int64_t>(std::ranges::max(counts));
    const at::Tensor padded = at::zeros(sizes, own._values().options());
    padded.narrow(0, 0, own._nnz()).copy_(own._values());
    Buffers buffers;
    const Span span = buffers.in_place(padded);
    launcher_.run(launch, buffers, [&](Context c) {
      return ringlet_all_reduce(c.comm, span.data, span.data, span.count, span.type, RINGLET_SUM,
                                c.options, c.request);
    });
  }
  launch.label = nullptr;  // the later calls have the thread's
  // `rows` has one for each entry.
  const auto gather = [&](const at::Tensor& rows) {
    std::vector<int64_t> sizes = rows.sizes().vec();
    sizes[0] = static_cast<int64_t>(std::reduce(counts.begin(), counts.end()));
    at::Tensor all = at::empty(sizes, rows.options());
    Buffers buffers;
    const Span in = buffers.input(rows);
    const Span out = buffers.output(all);
    std::vector<size_t> elements = counts;
    for (size_t& count : elements) count *= out.count / std::max<int64_t>(sizes[0], 1);
    launcher_.run(launch, buffers, [&](Context c) {
      return ringlet_all_gatherv(c.comm, in.data, out.data, elements.data(), nullptr, in.type,
                                 c.options, c.request);
    });
    return all;
  };
  const at::Tensor indices = gather(own._indices().t()).t();
  const at::Tensor values = gather(own._values());
  tensor.copy_(
      at::_sparse_coo_tensor_unsafe(indices, values, own.sizes(), own.options()).coalesce());
  if (!options.asyncOp) return nullptr;
  return c10::make_intrusive<FinishedWork>(rank_, launch.kind, tensor);
}

}  // namespace ringlet::pytorch
