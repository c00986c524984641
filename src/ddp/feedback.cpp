#include "feedback.hpp"

#include <algorithm>
#include <cstring>

namespace ringlet::ddp {
namespace {

// In a format with scales, one value that is not finite makes all of its group NaN.
constexpr std::size_t group_size = 32;

template <typename Bits>
bool are_finite(const std::byte* data, std::size_t bytes, std::size_t stride, Bits exponent) {
  bool finite = true;
  for (std::size_t at = 0; at < bytes; at += stride * sizeof(Bits)) {
    Bits bits;
    std::memcpy(&bits, data + at, sizeof bits);
    finite &= (bits & exponent) != exponent;
  }
  return finite;
}

bool is_finite(const Layout::Bucket& bucket, const std::byte* data, ringlet_wire_t format) {
  const std::size_t stride = format > RINGLET_WIRE_BF16 ? group_size : 1;
  switch (bucket.type) {
    case RINGLET_FLOAT16:
      return are_finite<std::uint16_t>(data, bucket.bytes, stride, 0x7c00);
    case RINGLET_BFLOAT16:
      return are_finite<std::uint16_t>(data, bucket.bytes, stride, 0x7f80);
    case RINGLET_FLOAT32:
      return are_finite<std::uint32_t>(data, bucket.bytes, stride, 0x7f800000);
    case RINGLET_FLOAT64:
      return are_finite<std::uint64_t>(data, bucket.bytes, stride, 0x7ff0000000000000);
    default:  // 8-bit floats saturate
      return true;
  }
}

}  // namespace

Feedback::Feedback(ringlet_comm_t comm, const Layout& layout, ringlet_wire_t wire, int gpu) {
  if (static_cast<unsigned>(wire) > RINGLET_WIRE_INT4) {
    throw Error(RINGLET_ERROR_INVALID_ARGUMENT,
                "wire is " + std::to_string(wire) + ", which is no ringlet_wire_t");
  }
  for (const Layout::Bucket& bucket : layout.buckets) {
    const std::size_t count = bucket.bytes / ringlet_type_size(bucket.type);
    formats_.push_back(ringlet_comm_wire(comm, count, bucket.type, RINGLET_AVERAGE, wire));
    starts_.push_back(count_);
    if (formats_.back() > RINGLET_WIRE_EXACT) count_ += count;
  }
  if (count_ == 0) return;
  void* memory = nullptr;
  check(gpu >= 0 ? ringlet_mem_alloc_cuda(gpu, count_ * sizeof(float), &memory)
                 : ringlet_mem_alloc(count_ * sizeof(float), &memory));
  memory_.reset(memory, ringlet_mem_free);
}

float* Feedback::of_bucket(std::size_t index) const {
  if (!memory_ || formats_[index] <= RINGLET_WIRE_EXACT) return nullptr;
  return static_cast<float*>(memory_.get()) + starts_[index];
}

void Feedback::drop_if_overflowed(const Layout& layout, const std::byte* buckets) const {
  for (std::size_t index = 0; memory_ && index < formats_.size(); ++index) {
    const Layout::Bucket& bucket = layout.buckets[index];
    if (is_finite(bucket, buckets + bucket.offset, formats_[index])) continue;
    std::fill_n(static_cast<float*>(memory_.get()), count_, 0.0F);
    return;
  }
}

}  // namespace ringlet::ddp
