// Starting the driver, and what it says about itself and its GPUs.
#include <pthread.h>

#include <cstdio>
#include <cstring>

#include "stand_in/regions.hpp"

using namespace ringlet::stand_in;

namespace {

int attribute_of(CUdevice_attribute which) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return settings().multiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return max_threads;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 9;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
      return settings().descriptors ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
      return settings().pools ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
      return CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      return 1;
    default:
      require(which > 0 && which < CU_DEVICE_ATTRIBUTE_MAX);
      return 0;
  }
}

}  // namespace

int stand_in_present() { return 1; }

CUresult cuInit(unsigned flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (driver().phase == Driver::Phase::forked) return CUDA_ERROR_NOT_INITIALIZED;
  const std::lock_guard lock(driver().mutex);
  if (driver().phase == Driver::Phase::started) return CUDA_SUCCESS;
  driver().settings = read_settings();
  if (settings().gpus == 0) return CUDA_ERROR_NO_DEVICE;
  for (int ordinal = 0; ordinal < settings().gpus; ++ordinal) driver().gpus.push_back({ordinal});
  // A real driver is of no use either in a child that is forked after this.
  pthread_atfork(nullptr, nullptr, [] { driver().phase = Driver::Phase::forked; });
  driver().phase = Driver::Phase::started;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  if (version == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
#define NAMED(suffix) \
  { CUDA_##suffix, "CUDA_" #suffix }
  static constexpr std::pair<CUresult, const char*> names[] = {
      NAMED(SUCCESS),
      NAMED(ERROR_CAPTURED_EVENT),
      NAMED(ERROR_CONTEXT_IS_DESTROYED),
      NAMED(ERROR_HOST_MEMORY_ALREADY_REGISTERED),
      NAMED(ERROR_HOST_MEMORY_NOT_REGISTERED),
      NAMED(ERROR_ILLEGAL_STATE),
      NAMED(ERROR_INVALID_CONTEXT),
      NAMED(ERROR_INVALID_DEVICE),
      NAMED(ERROR_INVALID_HANDLE),
      NAMED(ERROR_INVALID_VALUE),
      NAMED(ERROR_NOT_FOUND),
      NAMED(ERROR_NOT_INITIALIZED),
      NAMED(ERROR_NOT_PERMITTED),
      NAMED(ERROR_NOT_READY),
      NAMED(ERROR_NOT_SUPPORTED),
      NAMED(ERROR_NO_DEVICE),
      NAMED(ERROR_OUT_OF_MEMORY),
      NAMED(ERROR_PEER_ACCESS_ALREADY_ENABLED),
      NAMED(ERROR_PEER_ACCESS_UNSUPPORTED),
      NAMED(ERROR_STREAM_CAPTURE_IMPLICIT),
      NAMED(ERROR_STREAM_CAPTURE_INVALIDATED),
      NAMED(ERROR_STREAM_CAPTURE_ISOLATION),
      NAMED(ERROR_STREAM_CAPTURE_MERGE),
      NAMED(ERROR_STREAM_CAPTURE_UNJOINED),
      NAMED(ERROR_STREAM_CAPTURE_UNMATCHED),
      NAMED(ERROR_STREAM_CAPTURE_UNSUPPORTED),
      NAMED(ERROR_STREAM_CAPTURE_WRONG_THREAD),
  };
#undef NAMED
  if (name == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *name = nullptr;
  for (const auto& [code, text] : names) {
    if (code == error) *name = text;
  }
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) {
  return entry([&] { out(count) = settings().gpus; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return entry([&] { out(device) = gpu_at(ordinal).ordinal; });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  return entry([&] {
    gpu_at(device);
    out(value) = attribute_of(which);
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return entry([&] {
    gpu_at(device);
    require(name != nullptr && length > 0);
    std::snprintf(name, length, "Stand-in on the CPU");
  });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return entry([&] {
    const int ordinal = gpu_at(device).ordinal;
    std::memcpy(out(uuid).bytes, "stand-in's GPU ", sizeof uuid->bytes);
    uuid->bytes[15] = static_cast<char>('A' + ordinal);
  });
}

CUresult cuDeviceGetPCIBusId(char* text, int length, CUdevice device) {
  return entry([&] {
    require(text != nullptr && length > 0);
    std::snprintf(text, length, "0000:%02X:00.0", 0xc0 + gpu_at(device).ordinal);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return entry([&] {
    gpu_at(device);
    out(bytes) = gpu_bytes;
  });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return entry([&] {
    const bool differ = &gpu_at(device) != &gpu_at(peer);
    out(can) = differ && can_map(device, peer) ? 1 : 0;
  });
}
