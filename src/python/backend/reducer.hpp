// ringlet::Reducer with tensors for slots, on a process group's communicator and streams.
#pragma once

#include <ATen/ops/from_blob.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/utils/pybind.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backend.hpp"
#include "interrupts.hpp"
#include "narrow.hpp"
#include "ringlet/ddp.hpp"

namespace ringlet::pytorch {

class TensorReducer {
 public:
  // Each of `likes` has its gradient's number of elements, and the type of its slot.
  TensorReducer(const Backend& backend, const std::vector<std::string>& names, const Tensors& likes,
                c10::Device device, ReducerOptions options, ringlet_wire_t wire)
      : group_(backend.group()),
        group_options_(backend.options()),
        communicator_(open_communicator()),
        device_(device) {
    std::vector<Gradient> gradients;
    for (size_t index = 0; index < likes.size(); ++index) {
      const ringlet_type_t type = wire_type(likes[index].scalar_type());
      gradients.push_back({names[index], likes[index].nbytes() / ringlet_type_size(type), type});
    }
    if (device.is_cuda())
      options.gpu = {device.index(), [this] { return fork(); }, [this] { join(); }};
    reducer_.emplace(communicator_.get(), gradients, options);
    if (wire != RINGLET_WIRE_DEFAULT) reducer_->set_wire(wire);
    // Python may drop the last gradient while the optimizer's kernels have yet to read it.
    const std::shared_ptr<void> memory(
        nullptr, [device, kept = std::pair(reducer_->memory(), reducer_->residual_memory())](
                     void* /*none*/) {
          try {
            if (device.is_cuda()) cuda().synchronizeDevice(device.index());
          } catch (const std::exception&) {  // a GPU that has failed reads nothing more
          }
        });
    const auto view = [&](void* data, int64_t count, at::ScalarType type) {
      const auto keep = [memory](void* /*data*/) {};
      return at::from_blob(data, {count}, keep, at::TensorOptions(type).device(device), device);
    };
    for (size_t index = 0; index < likes.size(); ++index) {
      const at::Tensor& like = likes[index];
      slots.push_back(view(reducer_->slot(index).data, like.numel(), like.scalar_type()));
      if (const Output residual = reducer_->residual(index); residual.count > 0)
        residuals.emplace(index,
                          view(residual.data, static_cast<int64_t>(residual.count), at::kFloat));
      if (const Output gap = reducer_->padding(index); gap.count > 0 && device.is_cuda())
        padding_.push_back(view(
            gap.data, static_cast<int64_t>(gap.count * ringlet_type_size(gap.type)), at::kByte));
    }
  }

  Tensors slots;
  std::map<size_t, at::Tensor> residuals;  // by index, of the gradients that travel narrow

  // A gradient on a GPU is in the current stream.
  void mark(size_t index, bool present) {
    const std::lock_guard lock(mutex_);
    prepare_call();
    if (device_.is_cuda()) {
      const c10::Stream current = cuda().getStream(device_);
      if (std::ranges::count(producers_, current) == 0) producers_.push_back(current);
    }
    present ? reducer_->ready(index) : reducer_->skip(index);
  }
  // Copies it first. It is on the host, and lies in memory as it will in its slot.
  void copy_and_mark(size_t index, const at::Tensor& gradient) {
    const std::lock_guard lock(mutex_);
    prepare_call();
    const ringlet_type_t type = wire_type(gradient.scalar_type());
    reducer_->ready(index,
                    {gradient.const_data_ptr(), gradient.nbytes() / ringlet_type_size(type), type});
  }
  bool reopen(size_t index) {
    const std::lock_guard lock(mutex_);
    return reducer_->reopen(index);
  }
  // Gives whether any rank had each gradient, and the bitwise OR of the ranks' notes.
  std::pair<std::vector<bool>, std::vector<uint8_t>> finish(std::vector<uint8_t> notes) {
    const std::lock_guard lock(mutex_);
    prepare_call();
    std::vector<bool> present;
    try {
      present = reducer_->finish(notes);
    } catch (const Error&) {
      ctrl_c_.raise_if_pressed();
      throw;
    }
    ctrl_c_.raise_if_pressed();
    producers_.clear();
    zero_padding();
    return {std::move(present), std::move(notes)};
  }
  bool has_started() {
    const std::lock_guard lock(mutex_);
    return reducer_->has_started();
  }
  void reset() {
    const std::lock_guard lock(mutex_);
    reducer_->reset();
    zero_padding();
  }

 private:
  Communicator open_communicator() const {
    Communicator communicator = group_->communicator();
    if (!communicator) fail("this process group has been destroyed");
    return communicator;
  }

  // The program may have changed the group's timeout.
  void prepare_call() {
    open_communicator();
    ctrl_c_ = {};
    reducer_->set_waiting(to_seconds(group_options_->timeout), &CtrlC::ask, &ctrl_c_);
  }

  // In the current stream, which has waited for the buckets.
  void zero_padding() const {
    for (const at::Tensor& gap : padding_) gap.zero_();
  }

  void* fork() {
    const c10::Stream side = group_->streams.side(device_);
    for (const c10::Stream& producer : producers_) Mark(producer).hold_back(side);
    return side.native_handle();
  }

  void join() {
    const c10::Stream side = group_->streams.side(device_);
    const SharedMark end = std::make_shared<Mark>(side);
    end->hold_back(cuda().getStream(device_));
    group_->streams.note(Streams::kAside, is_capturing(side) ? nullptr : end);
  }

  const std::shared_ptr<Group> group_;
  const c10::intrusive_ptr<GroupOptions> group_options_;
  const Communicator communicator_;
  const c10::Device device_;
  std::mutex mutex_;
  std::vector<c10::Stream> producers_;
  Tensors padding_;  // on a GPU
  CtrlC ctrl_c_;
  std::optional<Reducer> reducer_;
};

// Lets a rank that has failed watch its group, and still abort it once the program has closed it.
class GroupWatch {
 public:
  explicit GroupWatch(Backend& backend)
      : backend_(c10::intrusive_ptr<Backend>::reclaim_copy(&backend)),
        communicator_(backend.group()->communicator()),
        calls_(backend.getSequenceNumberForGroup()) {}

  bool has_moved_on() const { return backend_->getSequenceNumberForGroup() != calls_; }
  bool is_closed() const { return !backend_->group()->communicator(); }
  bool is_awaited() const { return ringlet_comm_is_awaited(communicator_.get()) == 1; }
  void abort(const std::string& reason) const {
    if (communicator_) check(ringlet_comm_abort(communicator_.get(), reason.c_str()));
  }

 private:
  const c10::intrusive_ptr<Backend> backend_;
  const Communicator communicator_;
  const uint64_t calls_;
};

// Whether anything runs once a parameter's gradient is accumulated, apart from the tensor's own
// hooks. Python cannot list a node's hooks.
inline bool has_accumulator_hooks(const Tensors& parameters) {
  return std::ranges::any_of(parameters, [](const at::Tensor& parameter) {
    const auto accumulator = torch::autograd::impl::try_get_grad_accumulator(parameter);
    return accumulator && !accumulator->post_hooks().empty();
  });
}

// The sequence numbers of the running backward pass's nodes, which tell when each was recorded.
inline std::vector<uint64_t> numbers_of_nodes_in_pass() {
  std::vector<uint64_t> numbers;
  if (const auto* nodes = torch::autograd::get_current_graph_task_nodes_in_graph()) {
    for (const auto* node : *nodes) numbers.push_back(node->sequence_nr());
  }
  return numbers;
}

// `as_ringlet` casts a c10d backend, or throws.
inline void bind_reducer(pybind11::module_& module, Backend& (*as_ringlet)(c10d::Backend&)) {
  const pybind11::call_guard<pybind11::gil_scoped_release> without_gil;
  module.def("numbers_of_nodes_in_pass", &numbers_of_nodes_in_pass);
  module.def("has_accumulator_hooks", &has_accumulator_hooks);
  module.def(
      "make_reducer",
      [as_ringlet](c10d::Backend& backend, const std::string& model,
                   const std::vector<std::string>& names, const Tensors& likes, c10::Device device,
                   size_t bucket_bytes, int wire) {
        return std::make_unique<TensorReducer>(as_ringlet(backend), names, likes, device,
                                               ReducerOptions{model, bucket_bytes},
                                               static_cast<ringlet_wire_t>(wire));
      },
      without_gil);
  module.def(
      "average_narrow",
      [as_ringlet](c10d::Backend& backend, const at::Tensor& tensor, int wire,
                   const at::Tensor& residual) {
        return as_ringlet(backend).average_narrow(tensor, static_cast<ringlet_wire_t>(wire),
                                                  residual);
      },
      without_gil);
  pybind11::class_<TensorReducer>(module, "Reducer", pybind11::module_local())
      .def_readonly("slots", &TensorReducer::slots)
      .def_readonly("residuals", &TensorReducer::residuals)
      .def("mark", &TensorReducer::mark, without_gil)
      .def("copy_and_mark", &TensorReducer::copy_and_mark, without_gil)
      .def("reopen", &TensorReducer::reopen, without_gil)
      .def("finish", &TensorReducer::finish, without_gil)
      .def("has_started", &TensorReducer::has_started, without_gil)
      .def("reset", &TensorReducer::reset, without_gil);
  pybind11::class_<GroupWatch>(module, "GroupWatch", pybind11::module_local())
      .def(pybind11::init([as_ringlet](c10d::Backend& backend) {
        return std::make_unique<GroupWatch>(as_ringlet(backend));
      }))
      .def("has_moved_on", &GroupWatch::has_moved_on)
      .def("is_closed", &GroupWatch::is_closed)
      .def("is_awaited", &GroupWatch::is_awaited)
      .def("abort", &GroupWatch::abort, without_gil);
}

}  // namespace ringlet::pytorch
