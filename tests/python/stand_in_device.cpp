// Gives any build of PyTorch a "cuda" device over the stand-in for the driver: streams, events, a
// caching allocator, views and copies, but no arithmetic. gpus.py compiles and loads it.
//
// It keeps the two habits of PyTorch's CUDA device that a backend can trip over: selecting a GPU
// makes a context there, and a freed block is at once reused on the stream it was allocated on.
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <torch/library.h>

#include <array>
#include <list>
#include <memory>
#include <mutex>

// Declared here so that no CUDA header is needed.
using Handle = void*;
extern "C" {
int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(Handle*, int);
int cuDevicePrimaryCtxGetState(int, unsigned*, int*);
int cuCtxSetCurrent(Handle);
int cuCtxSynchronize();
int cuStreamCreate(Handle*, unsigned);
int cuStreamWaitEvent(Handle, Handle, unsigned);
int cuEventCreate(Handle*, unsigned);
int cuEventDestroy_v2(Handle);
int cuEventRecord(Handle, Handle);
int cuEventQuery(Handle);
int cuMemAlloc_v2(char**, size_t);
int cuMemcpyHtoDAsync_v2(void*, const void*, size_t, Handle);
int cuMemcpyDtoHAsync_v2(void*, const void*, size_t, Handle);
int cuMemcpyDtoDAsync_v2(void*, const void*, size_t, Handle);
}

namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

constexpr int kGpus = 4;
constexpr int kNotReady = 600;
constexpr size_t kArenaBytes = 64 << 20;

thread_local DeviceIndex current_gpu = 0;
thread_local std::array<Handle, kGpus> current_streams{};

void check(int result) { TORCH_CHECK(result == 0, "the stand-in gave CUDA error ", result); }

void enter(DeviceIndex gpu) {
  Handle context = nullptr;
  check(cuDevicePrimaryCtxRetain(&context, gpu));
  check(cuCtxSetCurrent(context));
  current_gpu = gpu;
}

Stream wrap(Device device, Handle stream) {
  return Stream(Stream::UNSAFE, device, reinterpret_cast<c10::StreamId>(stream));
}
Handle unwrap(const Stream& stream) { return reinterpret_cast<Handle>(stream.id()); }

// Runs a driver call on a GPU as PyTorch does, by selecting it and then the former one.
template <typename Action>
void visit(DeviceIndex gpu, Action action) {
  const DeviceIndex former = current_gpu;
  enter(gpu);
  action();
  enter(former);
}

class Allocator final : public c10::Allocator {
 public:
  static Allocator& instance() {
    static auto* const allocator = new Allocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    const Device device(c10::kCUDA, current_gpu);
    if (bytes == 0) return {nullptr, device};
    const std::lock_guard lock(mutex_);
    const Stream stream = wrap(device, current_streams[current_gpu]);
    auto block = std::ranges::find_if(blocks_, [&](const Block& known) {
      return known.free && known.bytes == bytes && known.stream == stream &&
             std::ranges::all_of(known.uses, &c10::Event::query);
    });
    if (block == blocks_.end()) block = blocks_.insert(block, {carve(bytes), bytes, stream});
    block->free = false;
    block->uses.clear();
    return {block->data, &*block, &release, device};
  }

  void record_stream(const c10::DataPtr& data, const Stream& stream) {
    const std::lock_guard lock(mutex_);
    if (auto* block = static_cast<Block*>(data.get_context())) block->others.push_back(stream);
  }

  void copy_data(void*, const void*, size_t) const override { TORCH_CHECK(false, "not offered"); }

 private:
  struct Block {
    char* data;
    size_t bytes;
    Stream stream;
    bool free = false;
    std::vector<Stream> others;
    std::vector<c10::Event> uses;
  };

  // One allocation for each GPU, because the driver's waits for running kernels.
  char* carve(size_t bytes) {
    auto& [arena, used] = arenas_[current_gpu];
    if (arena == nullptr) check(cuMemAlloc_v2(&arena, kArenaBytes));
    TORCH_CHECK(used + bytes <= kArenaBytes, "the stand-in device is out of memory");
    return arena + std::exchange(used, used + (bytes + 511) / 512 * 512);
  }

  static void release(void* context) {
    Block& block = *static_cast<Block*>(context);
    const c10::DeviceGuard guard(block.stream.device());
    const std::lock_guard lock(instance().mutex_);
    for (const Stream& other : block.others) block.uses.emplace_back(c10::kCUDA).record(other);
    block.others.clear();
    block.free = true;
  }

  std::mutex mutex_;
  std::list<Block> blocks_;
  std::array<std::pair<char*, size_t>, kGpus> arenas_{};
};

struct Gpus final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return kGpus; }
  Device getDevice() const override { return {c10::kCUDA, current_gpu}; }
  void setDevice(Device device) const override { enter(device.index()); }
  void uncheckedSetDevice(Device device) const noexcept override { current_gpu = device.index(); }
  Device exchangeDevice(Device device) const override {
    const Device former = getDevice();
    setDevice(device);
    return former;
  }

  Stream getStream(Device device) const override {
    return wrap(device, current_streams[device.index()]);
  }
  Stream getDefaultStream(Device device) const override { return wrap(device, nullptr); }
  void synchronizeDevice(DeviceIndex gpu) const override {
    visit(gpu, [] { check(cuCtxSynchronize()); });
  }
  Stream exchangeStream(Stream stream) const override {
    return wrap(stream.device(),
                std::exchange(current_streams[stream.device_index()], unwrap(stream)));
  }
  Stream getStreamFromGlobalPool(Device device, bool /*high_priority*/) const override {
    const c10::DeviceGuard guard(device);
    Handle stream = nullptr;
    check(cuStreamCreate(&stream, /*non-blocking*/ 1));
    return wrap(device, stream);
  }
  void* getStreamNativeHandle(const Stream stream) const override { return unwrap(stream); }
  void recordDataPtrOnStream(const c10::DataPtr& data, const Stream& stream) const override {
    Allocator::instance().record_stream(data, stream);
  }

  void record(Handle* event, const Stream& stream, DeviceIndex, c10::EventFlag) const override {
    visit(stream.device_index(), [&] {
      if (*event == nullptr) check(cuEventCreate(event, /*without timing*/ 2));
      check(cuEventRecord(*event, unwrap(stream)));
    });
  }
  void block(Handle event, const Stream& stream) const override {
    visit(stream.device_index(), [&] { check(cuStreamWaitEvent(unwrap(stream), event, 0)); });
  }
  void destroyEvent(Handle event, DeviceIndex gpu) const noexcept override {
    visit(gpu, [&] { check(cuEventDestroy_v2(event)); });
  }
  bool queryEvent(Handle event) const override {
    enter(current_gpu);
    const int result = cuEventQuery(event);
    if (result != kNotReady) check(result);
    return result == 0;
  }
};

struct Hooks final : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  DeviceIndex deviceCount() const override { return kGpus; }
  DeviceIndex getCurrentDevice() const override { return current_gpu; }
  bool hasPrimaryContext(DeviceIndex gpu) const override {
    unsigned flags = 0;
    int active = 0;
    check(cuDevicePrimaryCtxGetState(gpu, &flags, &active));
    return active != 0;
  }
};

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                         std::optional<at::ScalarType> type, std::optional<at::Layout>,
                         std::optional<Device> device, std::optional<bool>) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, &Allocator::instance(),
                                           c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                           type.value_or(at::kFloat));
}

at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
                 std::optional<at::Layout>, std::optional<Device> device, std::optional<bool>,
                 std::optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, &Allocator::instance(),
                                   c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                   type.value_or(at::kFloat), format);
}

at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  TORCH_CHECK(to.sizes() == from.sizes() && to.dtype() == from.dtype(), "not offered");
  if (!to.is_contiguous() || !from.is_contiguous()) {
    for (int64_t row = 0; row < to.size(0); ++row) to[row].copy_(from[row], non_blocking);
    return to;
  }
  const c10::DeviceGuard guard(to.is_cuda() ? to.device() : from.device());
  const auto move = to.is_cpu()     ? cuMemcpyDtoHAsync_v2
                    : from.is_cpu() ? cuMemcpyHtoDAsync_v2
                                    : cuMemcpyDtoDAsync_v2;
  check(move(to.data_ptr(), from.data_ptr(), to.nbytes(), current_streams[current_gpu]));
  return to;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  check(cuInit(0));
  const c10::impl::DeviceGuardImplRegistrar registrar(c10::kCUDA, new Gpus);
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("copy_", copy);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("view_as_real", at::native::view_as_real);
}

extern "C" [[gnu::visibility("default")]] int current_device() { return current_gpu; }

// Autograd runs only on PyTorch's accelerator. PyTorch made its hooks as it was imported and has no
// way to swap them, so these take their place in memory.
extern "C" [[gnu::visibility("default")]] void become_accelerator(int gpu) {
  static_assert(sizeof(Hooks) == sizeof(at::CUDAHooksInterface));
  const void* hooks = &at::detail::getCUDAHooks();
  std::construct_at(static_cast<Hooks*>(const_cast<void*>(hooks)));
  enter(static_cast<DeviceIndex>(gpu));
}

// Makes `stream` current, and gives the one that was.
extern "C" [[gnu::visibility("default")]] Handle exchange_stream(int gpu, Handle stream) {
  return std::exchange(current_streams[gpu], stream);
}
