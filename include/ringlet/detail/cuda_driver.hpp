// The CUDA driver's functions, for every part of Ringlet. This is not a public interface: it is
// installed because the PyTorch backend is compiled where it is used.
//
// It needs neither cuda.h nor a driver: each function is looked up in libcuda.so.1 at its first
// call. Handles and structs are those of cuda.h, and its enums are plain ints. Where there is a
// cuda.h, src/cuda/driver.cpp checks every signature and constant against it.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct CUipcMemHandle_st;
struct CUmemAccessDesc_st;
struct CUmemAllocationProp_st;
struct CUmod_st;
struct CUstream_st;
struct CUuuid_st;

namespace ringlet::driver {

using Context = CUctx_st*;
using Event = CUevent_st*;
using Graph = CUgraph_st*;
using GraphExec = CUgraphExec_st*;
using Stream = CUstream_st*;
using Address = unsigned long long;
using Allocation = unsigned long long;  // a handle on physical memory
using WideFlags = unsigned long long;

inline constexpr int absent = -1;  // the result if there is no driver, or it lacks the function
inline constexpr int error_no_device = 100;
inline constexpr int capture_thread_local = 1;
inline constexpr int pointer_memory_type = 2;
inline constexpr int pointer_device_ordinal = 9;
inline constexpr unsigned memory_type_host = 1;
inline constexpr unsigned memory_type_device = 2;
inline constexpr unsigned stream_non_blocking = 1;

struct Library {
  void* handle = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE);
  const char* error = handle == nullptr ? strdup(dlerror()) : nullptr;
};

// Loads the driver, but does not initialise it.
inline const Library& library() {
  static const Library loaded;
  return loaded;
}

inline void* find(const char* symbol) {
  return library().handle != nullptr ? dlsym(library().handle, symbol) : nullptr;
}

template <typename... Arguments>
class Function {
 public:
  using Pointer = int (*)(Arguments...);

  constexpr explicit Function(const char* symbol) : symbol_(symbol) {}

  int operator()(Arguments... arguments) const {
    Pointer function = found_.load(std::memory_order_acquire);
    if (function == nullptr) found_ = function = reinterpret_cast<Pointer>(find(symbol_));
    return function != nullptr ? function(arguments...) : absent;
  }

 private:
  const char* symbol_;
  mutable std::atomic<Pointer> found_{nullptr};
};

// Each row is an exported symbol and its parameters. Every driver for CUDA 12 has them all.
// clang-format off
#define RINGLET_DRIVER_FUNCTIONS(X) \
  X(cuCtxEnablePeerAccess, Context, unsigned) \
  X(cuCtxGetCurrent, Context*) \
  X(cuCtxGetDevice, int*) \
  X(cuCtxPopCurrent_v2, Context*) \
  X(cuCtxPushCurrent_v2, Context) \
  X(cuCtxSetCurrent, Context) \
  X(cuDeviceCanAccessPeer, int*, int, int) \
  X(cuDeviceGet, int*, int) \
  X(cuDeviceGetAttribute, int*, int, int) \
  X(cuDeviceGetCount, int*) \
  X(cuDeviceGetName, char*, int, int) \
  X(cuDeviceGetPCIBusId, char*, int, int) \
  X(cuDeviceGetUuid_v2, CUuuid_st*, int) \
  X(cuDevicePrimaryCtxRelease_v2, int) \
  X(cuDevicePrimaryCtxRetain, Context*, int) \
  X(cuEventCreate, Event*, unsigned) \
  X(cuEventDestroy_v2, Event) \
  X(cuEventQuery, Event) \
  X(cuEventRecord, Event, Stream) \
  X(cuEventRecordWithFlags, Event, Stream, unsigned) \
  X(cuFlushGPUDirectRDMAWrites, int, int) \
  X(cuFuncGetAttribute, int*, int, CUfunc_st*) \
  X(cuGetErrorName, int, const char**) \
  X(cuGraphDestroy, Graph) \
  X(cuGraphExecDestroy, GraphExec) \
  X(cuGraphInstantiateWithFlags, GraphExec*, Graph, WideFlags) \
  X(cuGraphLaunch, GraphExec, Stream) \
  X(cuGraphUpload, GraphExec, Stream) \
  X(cuInit, unsigned) \
  X(cuIpcCloseMemHandle, Address) \
  X(cuIpcGetMemHandle, CUipcMemHandle_st*, Address) \
  X(cuIpcOpenMemHandle_v2, Address*, CUipcMemHandle_st, unsigned) \
  X(cuLaunchHostFunc, Stream, void (*)(void*), void*) \
  X(cuLaunchKernel, CUfunc_st*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, Stream, void**, void**) \
  X(cuMemAddressFree, Address, std::size_t) \
  X(cuMemAddressReserve, Address*, std::size_t, std::size_t, Address, WideFlags) \
  X(cuMemAlloc_v2, Address*, std::size_t) \
  X(cuMemAllocAsync, Address*, std::size_t, Stream) \
  X(cuMemCreate, Allocation*, std::size_t, const CUmemAllocationProp_st*, WideFlags) \
  X(cuMemExportToShareableHandle, void*, Allocation, int, WideFlags) \
  X(cuMemFree_v2, Address) \
  X(cuMemFreeAsync, Address, Stream) \
  X(cuMemGetAddressRange_v2, Address*, std::size_t*, Address) \
  X(cuMemGetAllocationGranularity, std::size_t*, const CUmemAllocationProp_st*, int) \
  X(cuMemGetHandleForAddressRange, void*, Address, std::size_t, int, WideFlags) \
  X(cuMemHostGetDevicePointer_v2, Address*, void*, unsigned) \
  X(cuMemHostRegister_v2, void*, std::size_t, unsigned) \
  X(cuMemHostUnregister, void*) \
  X(cuMemImportFromShareableHandle, Allocation*, void*, int) \
  X(cuMemMap, Address, std::size_t, std::size_t, Allocation, WideFlags) \
  X(cuMemRelease, Allocation) \
  X(cuMemRetainAllocationHandle, Allocation*, void*) \
  X(cuMemSetAccess, Address, std::size_t, const CUmemAccessDesc_st*, std::size_t) \
  X(cuMemUnmap, Address, std::size_t) \
  X(cuMemcpyDtoDAsync_v2, Address, Address, std::size_t, Stream) \
  X(cuMemcpyDtoHAsync_v2, void*, Address, std::size_t, Stream) \
  X(cuMemcpyHtoDAsync_v2, Address, const void*, std::size_t, Stream) \
  X(cuMemsetD8Async, Address, unsigned char, std::size_t, Stream) \
  X(cuModuleGetFunction, CUfunc_st**, CUmod_st*, const char*) \
  X(cuModuleGetLoadingMode, int*) \
  X(cuModuleLoadData, CUmod_st**, const void*) \
  X(cuPointerGetAttributes, unsigned, int*, void**, Address) \
  X(cuStreamBeginCapture_v2, Stream, int) \
  X(cuStreamCreate, Stream*, unsigned) \
  X(cuStreamCreateWithPriority, Stream*, unsigned, int) \
  X(cuStreamDestroy_v2, Stream) \
  X(cuStreamEndCapture, Stream, Graph*) \
  X(cuStreamGetCtx, Stream, Context*) \
  X(cuStreamSynchronize, Stream) \
  X(cuStreamWaitEvent, Stream, Event, unsigned) \
  X(cuThreadExchangeStreamCaptureMode, int*)
// clang-format on

#define RINGLET_DEFINE(symbol, ...) inline constinit const Function<__VA_ARGS__> symbol{#symbol};
RINGLET_DRIVER_FUNCTIONS(RINGLET_DEFINE)
#undef RINGLET_DEFINE

// Releases of cuda.h give these names to different versions, so they have names of their own here.
inline constinit const Function<Stream, int*, std::uint64_t*, Graph*, CUgraphNode_st* const**,
                                std::size_t*>
    get_capture_info{"cuStreamGetCaptureInfo_v2"};
inline constinit const Function<Stream, CUgraphNode_st**, std::size_t, unsigned>
    update_capture_dependencies{"cuStreamUpdateCaptureDependencies"};
inline constinit const Function<> synchronize_context{"cuCtxSynchronize"};
inline constinit const Function<float*, Event, Event> elapsed_time{"cuEventElapsedTime"};

inline Address address_of(const void* data) { return reinterpret_cast<Address>(data); }

// For a call that failed: "cannot ACTION: CUDA_ERROR_NAME (NUMBER)".
inline std::string describe(int result, const std::string& action) {
  if (library().error != nullptr)
    return std::string("cannot load NVIDIA's CUDA driver: ") + library().error;
  if (result == absent) return "cannot " + action + ": the driver is older than CUDA 12; update it";
  const char* name = nullptr;
  cuGetErrorName(result, &name);
  return "cannot " + action + ": " + (name != nullptr ? name : "CUDA_ERROR_UNKNOWN") + " (" +
         std::to_string(result) + ")";
}

// Whether an error's message has such a description in it. Ringlet's codes do not tell CUDA's
// failures from the system's.
inline bool is_described_in(const std::string& message) {
  return message.find(": CUDA_ERROR_") != std::string::npos;
}

}  // namespace ringlet::driver
