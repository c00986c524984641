// The backend's sends and receives.
#pragma once

#include "backend.hpp"

namespace ringlet::pytorch {

// Ringlet reads -1 as "any", which c10d does not offer.
inline int not_negative(const char* what, int value) {
  if (value < 0)
    fail(std::string(what) + " is " + std::to_string(value) + ", but must be 0 or more");
  return value;
}

// NCCL's messages are bytes, and it takes a peer's in order, whatever their tags.
inline bool Backend::sends_as_nccl(const at::Tensor& tensor) const {
  return aliases_.of(tensor.is_cuda()) == "nccl";
}

inline int Backend::tag_for(const at::Tensor& tensor, int tag) const {
  return sends_as_nccl(tensor) ? 0 : not_negative("the tag", tag);
}

inline Span as_bytes(const Span& span) {
  return {span.data, span.count * ringlet_type_size(span.type), RINGLET_UINT8};
}

inline WorkPointer Backend::transmit(const at::Tensor& tensor, int peer, int64_t tag) {
  Buffers buffers;
  Span in = buffers.input(tensor);
  if (sends_as_nccl(tensor)) in = as_bytes(in);
  buffers.report(tensor);
  return run({.kind = OpType::SEND, .timeout = options_->timeout, .peer = peer, .tag = tag},
             buffers, [=](Context c) {
               return ringlet_send(c.comm, in.data, in.count, in.type, peer, c.options, c.request);
             });
}

inline WorkPointer Backend::send(Tensors& tensors, int peer, int tag) {
  const at::Tensor& tensor = only("send's tensor list", tensors);
  return transmit(tensor, peer, tag_for(tensor, tag));
}

inline WorkPointer Backend::receive(OpType kind, const at::Tensor& tensor, int peer, int64_t tag) {
  Buffers buffers;
  Span out = buffers.output(tensor);
  if (sends_as_nccl(tensor)) out = as_bytes(out);
  const auto status = std::make_shared<ringlet_status_t>(ringlet_status_t{peer, tag, out.count});
  // A GPU fills no status, and checks the length itself.
  ringlet_status_t* const asked = buffers.stream() ? nullptr : status.get();
  // Asking for the status lets a short message in, which would leave stale values in the tensor.
  buffers.on_success([status, out] {
    if (status->count == out.count) return;
    const std::string type = ringlet_type_name(out.type);
    fail("recv expected " + type + "[" + std::to_string(out.count) + "], but rank " +
         std::to_string(status->source) + " sent " + type + "[" + std::to_string(status->count) +
         "]");
  });
  const Launch launch{
      .kind = kind, .timeout = options_->timeout, .peer = peer, .tag = tag, .status = status};
  return run(launch, buffers, [=](Context c) {
    return ringlet_recv(c.comm, out.data, out.count, out.type, peer, asked, c.options, c.request);
  });
}

inline WorkPointer Backend::recv(Tensors& tensors, int peer, int tag) {
  const at::Tensor& tensor = only("recv's tensor list", tensors);
  return receive(OpType::RECV, tensor, not_negative("the source rank", peer), tag_for(tensor, tag));
}

inline WorkPointer Backend::recvAnysource(Tensors& tensors, int tag) {
  const at::Tensor& tensor = only("recv's tensor list", tensors);
  if (tensor.is_cuda()) fail("a CUDA tensor cannot be received from any rank: name the source");
  return receive(OpType::RECVANYSOURCE, tensor, RINGLET_ANY_SOURCE, tag_for(tensor, tag));
}

}  // namespace ringlet::pytorch
