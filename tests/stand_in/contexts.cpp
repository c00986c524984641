// Primary contexts, and each thread's stack of them.
#include "stand_in/regions.hpp"
#include "stand_in/streams.hpp"

namespace ringlet::stand_in {
namespace {

// It has no destructor, since destructors that run later may still call the driver.
struct ContextStack {
  static constexpr int capacity = 64;
  Gpu* items[capacity];
  int depth;
};
thread_local ContextStack stack;

Gpu& gpu_of(CUcontext context) {
  for (Gpu& gpu : driver().gpus) {
    if (gpu.context() == context && gpu.retained > 0) return gpu;
  }
  for (Gpu& gpu : driver().created) {
    if (gpu.context() == context) return gpu;
  }
  throw Refusal{CUDA_ERROR_INVALID_CONTEXT};
}

void reset(Gpu& gpu) {
  drain(gpu);
  if (gpu.retained > 0) return;  // another thread retained it meanwhile
  forget_streams(gpu);
  forget_modules(gpu);
  forget_memory(gpu);
  gpu.peers.reset();
  for (Gpu& other : driver().gpus) other.peers.reset(gpu.ordinal);
  ++regions_version;
}

}  // namespace

Gpu& gpu_at(CUdevice device) {
  require(device >= 0 && device < settings().gpus, CUDA_ERROR_INVALID_DEVICE);
  return driver().gpus[device];
}

Gpu& current_gpu() {
  require(stack.depth > 0, CUDA_ERROR_INVALID_CONTEXT);
  Gpu& gpu = *stack.items[stack.depth - 1];
  require(gpu.retained > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return gpu;
}

std::uint64_t thread_number() {
  static std::atomic<std::uint64_t> last = 0;
  thread_local const std::uint64_t number = ++last;
  return number;
}

}  // namespace ringlet::stand_in

using namespace ringlet::stand_in;

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return entry([&] {
    out(context) = gpu_at(device).context();
    ++gpu_at(device).retained;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return entry([&] {
    Gpu& gpu = gpu_at(device);
    require(gpu.retained > 0, CUDA_ERROR_INVALID_CONTEXT);
    if (--gpu.retained == 0) reset(gpu);
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return entry([&] {
    out(active) = gpu_at(device).retained > 0 ? 1 : 0;
    out(flags) = 0;
  });
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams* /*parameters*/, unsigned /*flags*/,
                     CUdevice device) {
#else
CUresult cuCtxCreate(CUcontext* context, unsigned /*flags*/, CUdevice device) {
#endif
  const CUresult result = entry([&] {
    out(context) = driver().created.emplace_back(Gpu{gpu_at(device).ordinal, 1}).context();
  });
  return result == CUDA_SUCCESS ? cuCtxPushCurrent(*context) : result;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return entry([&] {
    require(context != nullptr);
    Gpu& gpu = gpu_of(context);
    if (stack.depth == ContextStack::capacity) die("a thread pushes contexts and never pops them");
    stack.items[stack.depth++] = &gpu;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return entry([&] {
    require(stack.depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    Gpu* gpu = stack.items[--stack.depth];
    if (context != nullptr) *context = gpu->context();
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return entry([&] {
    Gpu* gpu = context != nullptr ? &gpu_of(context) : nullptr;
    if (stack.depth > 0) --stack.depth;
    if (gpu != nullptr) stack.items[stack.depth++] = gpu;
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return entry(
      [&] { out(context) = stack.depth > 0 ? stack.items[stack.depth - 1]->context() : nullptr; });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return entry([&] { out(device) = current_gpu().ordinal; });
}

CUresult cuCtxSynchronize() {
  return entry([&] {
    const Gpu& gpu = current_gpu();
    forbid_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                    [&](const Stream& stream) { return stream.gpu == &gpu; });
    synchronize(gpu);
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext context, unsigned flags) {
  return entry([&] {
    Gpu& gpu = current_gpu();
    const Gpu& peer = gpu_of(context);
    require(&gpu != &peer, CUDA_ERROR_INVALID_CONTEXT);
    require(flags == 0);
    require(can_map(gpu.ordinal, peer.ordinal), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    require(!gpu.peers[peer.ordinal], CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    synchronize(gpu);
    gpu.peers.set(peer.ordinal);
  });
}
