// A GPU and a non-blocking stream on it. Each function leaves the GPU's primary context current in
// the calling thread, and that context stays for the life of the process.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "ringlet/detail/cuda_driver.hpp"

namespace ringlet::cli {

// Throws "cannot ACTION: REASON" unless the driver's result is success.
void check_cuda(int result, const std::string& action);
// Starts the driver, which a process forked later cannot use. Throws if there is no GPU.
int gpu_count();
// Asks in a child, so that this process can still fork. With `complaining` it says why not.
bool finds_a_gpu(bool complaining);

class Gpu {
 public:
  // It must not outlive its Gpu. Allocating and freeing may wait for running kernels.
  using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

  explicit Gpu(int ordinal);
  Gpu(const Gpu&) = delete;
  ~Gpu();

  int ordinal() const { return ordinal_; }
  std::string name() const;
  driver::Stream stream() const { return stream_; }
  void enter() const;

  // Mappable memory is ringlet_mem_alloc_cuda's, and the other kind is cudaMalloc's.
  Memory allocate(std::size_t bytes, bool mappable) const;
  // Queues the copy.
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) const;
  // These three wait for all that the stream holds.
  void upload(std::byte* to, const void* from, std::size_t bytes) const;
  void download(void* to, const std::byte* from, std::size_t bytes) const;
  void finish() const;

  // Gives a function that queues again what `calls` would have queued.
  std::function<void()> capture(const std::function<void()>& calls) const;

 private:
  int ordinal_;
  int device_ = 0;
  driver::Context context_ = nullptr;
  driver::Stream stream_ = nullptr;
};

}  // namespace ringlet::cli
