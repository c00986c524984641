// The guards that every use of the CUDA driver needs. Ringlet does not use the CUDA runtime, whose
// current device it could not leave alone.
#pragma once

#include <cuda.h>

#include "base/error.hpp"
#include "ringlet/detail/cuda_driver.hpp"

namespace ringlet::core::cuda {

using driver::address_of;

// Throws "cannot ACTION: REASON" unless the call succeeded.
void check(int result, const char* action);

inline std::byte* pointer_to(CUdeviceptr address) { return reinterpret_cast<std::byte*>(address); }

// Makes a context current, and lets this thread allocate and wait although a graph is being
// captured. Afterwards both are as they were. If it cannot, the calls inside it fail and say why.
class Inside {
 public:
  explicit Inside(CUcontext context) : pushed_(driver::cuCtxPushCurrent(context) == CUDA_SUCCESS) {
    driver::cuThreadExchangeStreamCaptureMode(&mode_);
  }
  Inside(const Inside&) = delete;
  ~Inside() {
    driver::cuThreadExchangeStreamCaptureMode(&mode_);
    CUcontext popped = nullptr;
    if (pushed_) driver::cuCtxPopCurrent(&popped);
  }

 private:
  bool pushed_;
  int mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// An opened GPU. Its stream is Ringlet's own, and does not wait for the legacy default stream.
struct Site {
  CUdevice device = 0;
  CUcontext context = nullptr;
  CUstream stream = nullptr;

  int attribute(CUdevice_attribute which) const;
};

}  // namespace ringlet::core::cuda
