// What NCCL's interface needs of the CUDA driver beyond Ringlet's. None of it needs a driver or a
// GPU to be there.
#pragma once

#include <optional>

#include "abi.hpp"

namespace ringlet::nccl::cuda {

// Starts the driver.
bool has_gpu();
// The thread's, or 0 if it has none yet.
int current_device();
std::optional<int> gpu_of(const void* memory);

// After what the stream holds, for which it waits. The memory may be anywhere.
void read_in_order(void* to, const void* from, std::size_t bytes, Stream stream);
// NCCL's kernels would use pinned host memory in stream order. So if either buffer is pinned, this
// waits for what the stream holds.
void await_if_pinned(const void* input, const void* output, Stream stream);
void record(Event event, Stream stream);

}  // namespace ringlet::nccl::cuda
