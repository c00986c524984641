// Copies between a tensor of any layout and its part of a flat one.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>

#include <cstring>

#include "types.hpp"

namespace ringlet::pytorch {

// Whether the tensor's memory holds its values, in row-major order.
inline bool is_flat(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
         !tensor._is_zerotensor();
}

inline size_t count_of(const at::Tensor& tensor) {
  return tensor.nbytes() / ringlet_type_size(wire_type(tensor.scalar_type()));
}

inline at::Tensor part(const at::Tensor& flat, int64_t offset, const at::Tensor& like) {
  return flat.narrow(0, offset, like.numel()).view(like.sizes());
}

inline char* address(const at::Tensor& flat, int64_t offset) {
  return static_cast<char*>(flat.data_ptr()) + offset * flat.element_size();
}

// The guard lets the copies touch parameters and inference tensors, on any thread.
inline void pack(const at::Tensor& tensor, const at::Tensor& flat, int64_t offset) {
  if (tensor.numel() == 0) return;
  if (tensor.is_cpu() && is_flat(tensor)) {
    std::memcpy(address(flat, offset), tensor.data_ptr(), tensor.nbytes());
    return;
  }
  const at::AutoDispatchBelowADInplaceOrView guard;
  part(flat, offset, tensor).copy_(tensor);
}

inline void unpack(const at::Tensor& flat, int64_t offset, const at::Tensor& tensor) {
  if (tensor.numel() == 0) return;
  if (tensor.is_cpu() && is_flat(tensor)) {
    std::memcpy(tensor.data_ptr(), address(flat, offset), tensor.nbytes());
    return;
  }
  const at::AutoDispatchBelowADInplaceOrView guard;
  tensor.copy_(part(flat, offset, tensor));
}

}  // namespace ringlet::pytorch
