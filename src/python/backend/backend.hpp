// The c10d backend: its life, and what it offers. The calls themselves are defined in
// reductions.hpp, sparse.hpp, movements.hpp, messages.hpp and barriers.hpp, and launcher.hpp starts
// them.
#pragma once

#include <Python.h>

#include <cstdio>
#include <memory>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <utility>

#include "launcher.hpp"
#include "meeting_point.hpp"
#include "memory.hpp"
#include "shapes.hpp"

namespace ringlet::pytorch {

using TensorLists = std::vector<Tensors>;

// A type of its own, so that Python can copy it, as dist.split_group does.
struct GroupOptions : c10d::Backend::Options {
  explicit GroupOptions(std::chrono::milliseconds timeout) : Options("ringlet", timeout) {}
};

class Backend final : public c10d::Backend {
 public:
  Backend(const Communicator& communicator, std::chrono::milliseconds timeout, Aliases aliases)
      : c10d::Backend(ringlet_comm_rank(communicator.get()), ringlet_comm_size(communicator.get())),
        aliases_(std::move(aliases)),
        group_(Groups::open(communicator, Watchdog::is_asked_for(aliases_))),
        options_(c10::make_intrusive<GroupOptions>(timeout)),
        launcher_(group_, rank_, aliases_) {
    init();
  }

  static c10::intrusive_ptr<Backend> create(c10d::Store& store, int rank, int size,
                                            const std::string& name,
                                            std::chrono::milliseconds timeout,
                                            const Aliases& aliases) {
    return c10::make_intrusive<Backend>(
        set_up(store, rank, size, name, to_seconds(timeout), aliases), timeout, aliases);
  }

  ~Backend() override {
    // Python drops its objects with the GIL held.
    const bool has_gil = Py_IsInitialized() != 0 && PyGILState_Check() != 0;
    PyThreadState* const state = has_gil ? PyEval_SaveThread() : nullptr;
    try {
      group_->close(Group::Closing::kPromptly);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "Ringlet: cannot close a process group: %s\n", error.what());
    }
    if (has_gil) PyEval_RestoreThread(state);
  }

  const std::string getBackendName() const override { return "ringlet"; }
  const c10::intrusive_ptr<GroupOptions>& options() const { return options_; }
  // A copy, because ProcessGroup::splitGroup writes the child's options into it.
  c10::intrusive_ptr<Options> getBackendOptions() override {
    return c10::make_intrusive<GroupOptions>(*options_);
  }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return launcher_.collectives; }

  bool supportsCoalescing() const override { return true; }
  void startCoalescing() override { launcher_.start_batch(); }
  WorkPointer endCoalescing() override { return launcher_.end_batch(); }
  void cancel_coalescing() { launcher_.cancel_batch(); }

  void setTimeout(std::chrono::milliseconds timeout) override { options_->timeout = timeout; }

  void shutdown() override { group_->close(Group::Closing::kAwaitCollectives); }

  void abort() override { abort_because("its process group was aborted"); }
  void abort_because(const std::string& reason) { group_->abort(reason.c_str()); }

  const std::shared_ptr<Group>& group() const { return group_; }
  const Aliases& aliases() const { return aliases_; }

#ifdef C10D_BACKEND_HAS_RECONFIGURE
  // These are in reconfigure.hpp. No other call of the backend may start during reconfigure().
  static c10::intrusive_ptr<Backend> create_unconfigured(int rank, int size,
                                                         std::chrono::milliseconds timeout,
                                                         const Aliases& aliases);
  bool supportsReconfigure() const override { return true; }
  c10d::ReconfigureHandle get_reconfigure_handle() const override;
  WorkPointer reconfigure(const c10d::ReconfigureOptions& options) override;
#endif

  // As with Gloo, only the ranks of the new group need to call it.
  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                          const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& options) override {
    const std::vector<uint64_t>& global = options_->global_ranks_in_group;
    std::vector<uint64_t> members;
    for (const int rank : ranks) {
      if (rank < 0 || rank >= size_) fail(c10::str("there is no rank ", rank, " to split off"));
      members.push_back(global.size() == static_cast<size_t>(size_) ? global[rank] : rank);
    }
    const auto own = std::ranges::find(ranks, rank_);
    if (own == ranks.end()) return nullptr;
    // The parts of one split may have one name, and so one store.
    c10d::PrefixStore apart(c10::str("from ", ranks.front()), store);
    const auto child =
        create(apart, static_cast<int>(own - ranks.begin()), static_cast<int>(ranks.size()),
               options->group_name, options->timeout, aliases_);
    child->options_->group_name = options->group_name;
    child->options_->global_ranks_in_group = members;
    return child;
  }

  // ringlet/_shrink.py mends the process group that PyTorch builds around the result.
  bool supportsShrinking() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<int64_t>& excluded, int flags,
                                           const c10::intrusive_ptr<Options>& options) override {
    const Communicator communicator = group_->open_communicator();
    std::vector<int> ranks;
    for (const int64_t rank : excluded) {
      if (rank < 0 || rank >= size_) fail(c10::str("there is no rank ", rank, " to exclude"));
      ranks.push_back(static_cast<int>(rank));
    }
    group_->watcher->watchdog.disarm();
    if ((flags & kShrinkAbort) != 0) abort();
    const std::chrono::milliseconds timeout = options ? options->timeout : options_->timeout;
    return c10::make_intrusive<Backend>(set_up_without(communicator, ranks, to_seconds(timeout)),
                                        timeout, aliases_);
  }

  c10d::ErrorType getError() override {
    const Communicator communicator = group_->communicator();
    const ringlet_result_t result =
        communicator ? ringlet_comm_check(communicator.get()) : RINGLET_SUCCESS;
    if (result != RINGLET_SUCCESS) group_->watcher->watchdog.disarm();
    switch (result) {
      case RINGLET_SUCCESS:
        return c10d::ErrorType::SUCCESS;
      case RINGLET_ERROR_TIMEOUT:
        return c10d::ErrorType::TIMEOUT;
      case RINGLET_ERROR_PEER:
        return c10d::ErrorType::REMOTE_ERROR;
      default:
        return c10d::ErrorType::COMM_ERROR;
    }
  }

  // DDP takes its buckets from here when DDP_DISABLE_COMM_MEM=0. The CPU has no device index.
  bool supportsTensorAlloc(c10::DeviceIndex index) override { return index < 0; }
  at::Tensor allocateTensor(long size, at::TensorOptions options) override {
    if (!options.device().is_cpu()) fail("cannot allocate on " + options.device().str());
    return allocate_mappable(size, options.dtype().toScalarType());
  }

  WorkPointer allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPointer allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPointer allreduce_coalesced(Tensors& tensors,
                                  const c10d::AllreduceCoalescedOptions& options) override;
  WorkPointer reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;
  WorkPointer reduce_scatter(Tensors& outputs, TensorLists& inputs,
                             const c10d::ReduceScatterOptions& options) override;
  WorkPointer _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                   const c10d::ReduceScatterOptions& options) override;
  WorkPointer reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::ReduceScatterOptions& options) override;

  WorkPointer broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
  WorkPointer gather(TensorLists& outputs, Tensors& inputs,
                     const c10d::GatherOptions& options) override;
  // NOLINTNEXTLINE(modernize-use-override): older releases of PyTorch have nothing to override
  WorkPointer gather_into_tensor(at::Tensor& output, at::Tensor& input,
                                 const c10d::GatherOptions& options);
  WorkPointer scatter(Tensors& outputs, TensorLists& inputs,
                      const c10d::ScatterOptions& options) override;
  WorkPointer allgather(TensorLists& outputs, Tensors& inputs,
                        const c10d::AllgatherOptions& options) override;
  WorkPointer allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                  const c10d::AllgatherOptions& options) override;
  WorkPointer _allgather_base(at::Tensor& output, at::Tensor& input,
                              const c10d::AllgatherOptions& options) override;
  WorkPointer allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& options) override;
  WorkPointer alltoall(Tensors& outputs, Tensors& inputs,
                       const c10d::AllToAllOptions& options) override;
  WorkPointer alltoall_base(at::Tensor& output, at::Tensor& input,
                            std::vector<int64_t>& output_splits, std::vector<int64_t>& input_splits,
                            const c10d::AllToAllOptions& options) override;

  WorkPointer send(Tensors& tensors, int peer, int tag) override;
  WorkPointer recv(Tensors& tensors, int peer, int tag) override;
  WorkPointer recvAnysource(Tensors& tensors, int tag) override;
  WorkPointer barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) override;

  // Asynchronous, and with error feedback.
  WorkPointer average_narrow(const at::Tensor& tensor, ringlet_wire_t wire,
                             const at::Tensor& residual);

 private:
  static constexpr int kShrinkAbort = 1;  // torch.distributed's SHRINK_ABORT

  std::chrono::milliseconds timeout_for(std::chrono::milliseconds given) const {
    return given.count() > 0 ? given : options_->timeout;
  }

  std::shared_ptr<Entry> entry_for(const Launch& launch, at::TensorList inputs,
                                   at::TensorList outputs) const {
    auto entry = std::make_shared<Entry>();
    entry->backend = aliases_.of(!inputs.empty() && inputs.front().is_cuda());
    entry->title = title_of(launch.kind);
    if (launch.is_send()) entry->ends = {rank_, launch.peer};
    if (launch.is_receive()) entry->ends = {launch.peer, rank_};
    entry->group = {pg_uid_, pg_desc_};
    entry->timeout_milliseconds = launch.timeout.count();
    Entry::describe(inputs, entry->inputs);
    Entry::describe(outputs, entry->outputs);
    return entry;
  }

  template <typename CallOptions>
  Launch describe(OpType kind, const CallOptions& options) const {
    return {kind, options.asyncOp, timeout_for(options.timeout)};
  }

  // After the call's tensors have been given to `buffers`.
  template <typename CallOptions>
  Launch describe_reduction(OpType kind, const CallOptions& options, Buffers& buffers) const {
    Launch launch = describe(kind, options);
    if (options.reduceOp.op_ != c10d::ReduceOp::PREMUL_SUM) return launch;
    const auto& factor = factor_of(options.reduceOp);
    const at::Tensor& tensor = factor.tensor_factor;
    if (tensor.defined()) launch.device_scale = buffers.factor_on_gpu(tensor);
    if (launch.device_scale == nullptr)
      launch.scale = tensor.defined() ? tensor.item<double>() : factor.double_factor;
    return launch;
  }

  template <typename Start>
  WorkPointer run(const Launch& launch, Buffers& buffers, Start start) {
    buffers.profile(aliases_.of(buffers.stream().has_value()), launch.kind);
    if (Recorder::instance().is_on())
      buffers.entries.push_back(entry_for(launch, buffers.inputs(), buffers.reported()));
    return launcher_.run(launch, buffers, std::move(start));
  }

  template <typename Start>
  WorkPointer run_together(const Launch& launch, Buffers& buffers, size_t calls, Start start) {
    return run(launch, buffers, [calls, start = std::move(start)](Context context) {
      return start_together(context, calls, start);
    });
  }

  WorkPointer all_reduce_each(OpType kind, at::TensorList tensors,
                              const c10d::AllreduceOptions& options);
  WorkPointer reduce_scatter_each(OpType kind, at::TensorList outputs, at::TensorList inputs,
                                  const c10d::ReduceScatterOptions& options);
  WorkPointer all_gather_each(OpType kind, at::TensorList outputs, at::TensorList inputs,
                              const c10d::AllgatherOptions& options);
  WorkPointer all_gather_lists(OpType kind, const TensorLists& outputs, const Tensors& inputs,
                               const c10d::AllgatherOptions& options);
  bool sends_as_nccl(const at::Tensor& tensor) const;
  int tag_for(const at::Tensor& tensor, int tag) const;
  WorkPointer transmit(const at::Tensor& tensor, int peer, int64_t tag);
  WorkPointer receive(OpType kind, const at::Tensor& tensor, int peer, int64_t tag);
  at::Tensor take_roll(Deadline deadline);

  const Aliases aliases_;
  std::shared_ptr<Group> group_;
  const c10::intrusive_ptr<GroupOptions> options_;
  Launcher launcher_;

#ifdef C10D_BACKEND_HAS_RECONFIGURE
  void replace_communicator(const Communicator& communicator);

  mutable MeetingPoint meeting_point_;  // it takes a port when the handle is first asked for
  std::set<int64_t> used_uuids_;
#endif
};

}  // namespace ringlet::pytorch
