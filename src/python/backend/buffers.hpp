// The tensors of one call, as the flat memory that Ringlet takes.
//
// A contiguous tensor is used where it lies, and so is a list of them on the CPU if its spacing
// suits the call. The rest go through a flat copy: an input is copied at once, an output in
// deliver(). The memory lives as long as the Buffers do.
// On a GPU those copies are only queued, each on the stream that is current then.
// Dropping a tensor may take the GIL, so never destroy Buffers with a lock held.
#pragma once

#include <ATen/MemoryOverlap.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/util/SmallVector.h>

#include <functional>
#include <utility>
#include <vector>

#include "blocks.hpp"
#include "packing.hpp"
#include "profile.hpp"
#include "recorder.hpp"
#include "streams.hpp"
#include "types.hpp"

namespace ringlet::pytorch {

using Tensors = std::vector<at::Tensor>;

// Counts are in elements of `type`.
struct Span {
  void* data = nullptr;
  size_t count = 0;
  ringlet_type_t type = RINGLET_UINT8;
};

class Buffers {
 public:
  // With `copy_all` no tensor is used where it lies. Each input is then read as it was at the
  // start, and the outputs are written in order, however they overlap.
  explicit Buffers(bool copy_all = false) : copy_all_(copy_all) {}

  Entries entries;  // the flight recorder's

  Span input(const at::Tensor& tensor) {
    admit(tensor);
    inputs_.push_back(tensor);
    if (is_flat(tensor) && !copy_all_) return hold(tensor);
    at::Tensor flat = allocate_copy(tensor, tensor.numel());
    pack(tensor, flat, 0);
    return hold(flat);
  }

  Span output(const at::Tensor& tensor) { return writable(tensor, false); }
  Span in_place(const at::Tensor& tensor) { return writable(tensor, true); }

  // A list is copied if it shares memory with a tensor that was given earlier, so lists come last.
  Blocks inputs(const Tensors& tensors, const at::Tensor& like, Spacing spacing) {
    inputs_.append(tensors.begin(), tensors.end());
    return list(tensors, like, spacing, pack);
  }

  Blocks outputs(const Tensors& tensors, const at::Tensor& like, Spacing spacing) {
    for (const at::Tensor& tensor : tensors) admit_output(tensor);
    return list(tensors, like, spacing,
                [this](const at::Tensor& tensor, const at::Tensor& flat, int64_t offset) {
                  unpack_later(flat, offset, tensor);
                });
  }

  // Where the call's kernel can read a factor. Null unless it has the GPU and the floating-point
  // type of all the tensors.
  const void* factor_on_gpu(const at::Tensor& factor) {
    const auto is_like = [&](const at::Tensor& flat) {
      return flat.device() == factor.device() && flat.scalar_type() == factor.scalar_type();
    };
    if (!factor.is_cuda() || !factor.is_floating_point() || !is_flat(factor) ||
        !std::ranges::all_of(held_, is_like)) {
      return nullptr;
    }
    admit(factor);
    return hold(factor).data;
  }

  // Adds to what Work.result() and the future give. Outputs are there already.
  void report(const at::Tensor& tensor) { results_.push_back(tensor); }
  at::TensorList reported() const { return results_; }
  Tensors results() const { return {results_.begin(), results_.end()}; }

  at::TensorList inputs() const { return inputs_.empty() ? results_ : inputs_; }
  at::TensorList outputs() const { return outputs_; }
  // The flat tensors that Ringlet itself reads and writes.
  at::TensorList held() const { return held_; }
  bool copies() const { return copies_; }

  // For a call that outlasts its caller, who may free the tensors' memory meanwhile.
  void retain() {
    if (!retained_.empty()) return;
    for (const at::TensorList tensors : {held(), outputs()}) {
      for (const at::Tensor& tensor : tensors) retained_.push_back(retain_memory(tensor));
    }
    for (const at::Tensor& tensor : outputs_)
      places_.emplace_back(begin_of(tensor), tensor.nbytes());
  }
  c10::ArrayRef<c10::Storage> retained() const { return retained_; }

  // Tells autograd that the outputs change, so that it refuses what it has saved of them. This is
  // done as the call starts: a view that the program takes before it waits must stay valid.
  void bump_versions() const {
    for (const at::Tensor& tensor : outputs_) {
      if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
    }
  }

  // The caller's stream on the tensors' GPU. None for CPU tensors.
  std::optional<c10::Stream> stream() const { return stream_; }

  // Starts the profiler's event, if it runs. The event ends with the Buffers.
  void profile(const std::string& backend_name, c10d::OpType kind) {
    if (is_profiling())
      events_.push_back(start_event(backend_name + ":" + title_of(kind), inputs()));
  }

  // Adds the tensors of another call of the same batch.
  void take(Buffers other) {
    if (other.device_) settle_on(*other.device_);
    if (stream_ && other.stream_ && stream_ != other.stream_) {
      fail("coalesced calls must all be made on one stream");
    }
    if (other.stream_) stream_ = other.stream_;
    held_.append(other.held_);
    results_.append(other.results_);
    outputs_.append(other.outputs_);
    retained_.append(other.retained_);
    places_.append(other.places_);
    entries.append(other.entries);
    events_.insert(events_.end(), other.events_.begin(), other.events_.end());
    for (auto& step : other.steps_) steps_.push_back(std::move(step));
  }

  void on_success(std::function<void()> step) { steps_.push_back(std::move(step)); }

  // To be called once, when Ringlet's part has succeeded or is in the current stream.
  void deliver() const {
    for (size_t i = 0; i < places_.size(); ++i) {
      if (places_[i] != Place(begin_of(outputs_[i]), outputs_[i].nbytes()))
        fail("an output's storage was freed or replaced while its call was pending");
    }
    for (const auto& step : steps_) step();
  }

  static void check_same_type(const at::Tensor& first, const at::Tensor& second) {
    if (first.scalar_type() == second.scalar_type()) return;
    fail(std::string("the tensors of one call must have one type, but got ") +
         c10::toString(first.scalar_type()) + " and " + c10::toString(second.scalar_type()));
  }

 private:
  using Place = std::pair<std::uintptr_t, size_t>;  // an address, and a number of bytes

  void settle_on(c10::Device device) {
    if (device_ && *device_ != device) {
      fail("the tensors of one call must be on one device, but got " + device_->str() + " and " +
           device.str());
    }
    device_ = device;
  }

  void admit(const at::Tensor& tensor) {
    check_memory(tensor);
    settle_on(tensor.device());
    if (tensor.is_cuda() && !stream_) stream_ = cuda().getStream(tensor.device());
  }

  void admit_output(const at::Tensor& tensor) {
    admit(tensor);
    if (tensor._is_zerotensor()) fail("an output is a lazy tensor of zeros, which has no memory");
    if (tensor.numel() > 0 && at::has_internal_overlap(tensor) == at::MemOverlap::Yes)
      fail("an output's elements share memory, as after expand(): clone it first");
    report(tensor);
    outputs_.push_back(tensor);
  }

  void unpack_later(const at::Tensor& flat, int64_t offset, const at::Tensor& tensor) {
    on_success([flat, offset, tensor] { unpack(flat, offset, tensor); });
  }

  at::Tensor allocate_copy(const at::Tensor& like, int64_t elements) {
    copies_ = true;
    return at::empty({elements}, at::TensorOptions(like.scalar_type()).device(like.device()));
  }

  Span hold(const at::Tensor& flat) {
    held_.push_back(flat);
    return {flat.data_ptr(), count_of(flat), wire_type(flat.scalar_type())};
  }

  Span writable(const at::Tensor& tensor, bool also_read) {
    admit_output(tensor);
    if (is_flat(tensor) && !copy_all_) return hold(tensor);
    at::Tensor flat = allocate_copy(tensor, tensor.numel());
    unpack_later(flat, 0, tensor);
    if (also_read) pack(tensor, flat, 0);
    return hold(flat);
  }

  std::optional<Blocks> hold_list(const Tensors& tensors, const at::Tensor& like, Spacing spacing) {
    if (!like.is_cpu() || !std::all_of(tensors.begin(), tensors.end(), is_flat) ||
        any_overlap(tensors, held_)) {
      return std::nullopt;
    }
    auto blocks =
        where_they_lie(tensors, ringlet_type_size(wire_type(like.scalar_type())), spacing);
    if (blocks) held_.append(tensors.begin(), tensors.end());
    return blocks;
  }

  template <typename Copy>
  Blocks list(const Tensors& tensors, const at::Tensor& like, Spacing spacing, Copy copy) {
    admit(like);
    for (const at::Tensor& tensor : tensors) {
      admit(tensor);
      check_same_type(like, tensor);
    }
    if (auto blocks = hold_list(tensors, like, spacing)) return std::move(*blocks);

    Blocks blocks;
    int64_t elements = 0;
    for (const at::Tensor& tensor : tensors) {
      blocks.counts.push_back(count_of(tensor));
      elements += tensor.numel();
    }
    const at::Tensor flat = allocate_copy(like, elements);
    blocks.data = hold(flat).data;
    blocks.offsets = packed_offsets(blocks.counts);
    int64_t offset = 0;
    for (const at::Tensor& tensor : tensors) {
      copy(tensor, flat, offset);
      offset += tensor.numel();
    }
    return blocks;
  }

  bool copy_all_;
  bool copies_ = false;
  std::optional<c10::Device> device_;
  std::optional<c10::Stream> stream_;
  c10::SmallVector<at::Tensor, 2> held_;
  c10::SmallVector<at::Tensor, 2> inputs_;  // as the program gave them
  c10::SmallVector<at::Tensor, 2> outputs_;
  c10::SmallVector<at::Tensor, 2> results_;
  c10::SmallVector<c10::Storage, 3> retained_;
  c10::SmallVector<Place, 1> places_;  // of the outputs, when they were retained
  std::vector<std::function<void()>> steps_;
  std::vector<std::shared_ptr<void>> events_;
};

}  // namespace ringlet::pytorch
