// Where a tensor's memory is: whether it is there at all, and whether other tensors share it.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/RefcountedDeleter.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "errors.hpp"

namespace ringlet::pytorch {

// From the start of the first element to the end of the last, gaps included.
inline size_t bytes_spanned(const at::Tensor& tensor) {
  if (tensor.numel() == 0 || tensor._is_zerotensor()) return 0;
  int64_t last = 0;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis)
    last += (tensor.size(axis) - 1) * tensor.stride(axis);
  return (last + 1) * tensor.itemsize();
}

inline std::uintptr_t begin_of(const at::Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
}

// Refuses a tensor whose elements are not all in memory that Ringlet can reach.
inline void check_memory(const at::Tensor& tensor) {
  if (!tensor.is_cpu() && !tensor.is_cuda()) {
    fail("got a tensor on " + tensor.device().str() +
         ", but only CPU and CUDA tensors are supported");
  }
  if (tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_quantized()) {
    fail(
        "only dense tensors are supported here, not sparse, nested or quantized ones; all_reduce "
        "also takes a sparse COO tensor");
  }
  const size_t spanned = bytes_spanned(tensor);
  if (spanned == 0) return;
  const size_t needed = spanned + tensor.storage_offset() * tensor.itemsize();
  const bool has_memory = tensor.has_storage() && tensor.storage().data() != nullptr;
  const size_t held = has_memory ? tensor.storage().nbytes() : 0;
  if (held >= needed) return;
  fail(c10::str("a tensor of shape ", tensor.sizes(), " needs ", needed,
                " bytes of storage, but has ", held, ": was its storage freed or resized?"));
}

// The memory that several calls read and write.
class MemoryUses {
 public:
  void add(const at::Tensor& tensor, size_t call, bool written) {
    if (const size_t bytes = bytes_spanned(tensor))
      uses_.push_back({begin_of(tensor), begin_of(tensor) + bytes, call, written});
  }

  // Whether one call writes what another uses.
  bool collide() {
    std::ranges::sort(uses_, {}, &Use::begin);
    for (auto low = uses_.begin(); low != uses_.end(); ++low) {
      for (auto high = low + 1; high != uses_.end() && high->begin < low->end; ++high) {
        if (low->call != high->call && (low->written || high->written)) return true;
      }
    }
    return false;
  }

 private:
  struct Use {
    std::uintptr_t begin;
    std::uintptr_t end;
    size_t call;
    bool written;
  };
  std::vector<Use> uses_;
};

inline bool any_overlap(at::TensorList first, at::TensorList second) {
  MemoryUses uses;
  size_t index = 0;
  for (const at::TensorList list : {first, second}) {
    for (const at::Tensor& tensor : list) uses.add(tensor, index++, true);
  }
  return uses.collide();
}

// Unlike any_overlap, it is never true of tensors that only interleave, such as two columns.
inline bool share_an_element(at::TensorList first, at::TensorList second) {
  const auto holds_start_of = [](const at::Tensor& outer, const at::Tensor& inner) {
    if (outer.numel() == 0 || inner.numel() == 0 || begin_of(inner) < begin_of(outer)) return false;
    const size_t gapless = outer.is_non_overlapping_and_dense() ? outer.nbytes() : outer.itemsize();
    return begin_of(inner) - begin_of(outer) < gapless;
  };
  return std::ranges::any_of(first, [&](const at::Tensor& one) {
    return std::ranges::any_of(second, [&](const at::Tensor& other) {
      return holds_start_of(one, other) || holds_start_of(other, one);
    });
  });
}

// For coalesced calls, each of which has one of `inputs` and one of `outputs`.
inline bool calls_collide(at::TensorList inputs, at::TensorList outputs) {
  if (inputs.size() < 2) return false;
  MemoryUses uses;
  for (size_t call = 0; call < inputs.size(); ++call) {
    check_memory(inputs[call]);
    check_memory(outputs[call]);
    uses.add(inputs[call], call, false);
    uses.add(outputs[call], call, true);
  }
  return uses.collide();
}

// Keeps the tensor's memory, whatever the program assigns to its `data`. Memory from PyTorch's CPU
// allocator also outlasts a resize_ of its storage. Other memory is known by its deleter, which
// sharing it would replace.
inline c10::Storage retain_memory(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  const c10::DeleterFnPtr deleter = storage.data_ptr().get_deleter();
  const bool can_share = deleter == c10::GetDefaultCPUAllocator()->raw_deleter() ||
                         deleter == &c10::refcounted_deleter;
  return can_share ? c10::newStorageImplFromRefcountedDataPtr(storage) : storage;
}

}  // namespace ringlet::pytorch
