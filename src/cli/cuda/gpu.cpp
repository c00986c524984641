#include "cli/cuda/gpu.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/console.hpp"

namespace ringlet::cli {

using driver::address_of;

void check_cuda(int result, const std::string& action) {
  if (result != 0) throw core::Error(RINGLET_ERROR_SYSTEM, driver::describe(result, action));
}

int gpu_count() {
  int count = 0;
  if (const int result = driver::cuInit(0); result != driver::error_no_device) {
    check_cuda(result, "start the CUDA driver");
    check_cuda(driver::cuDeviceGetCount(&count), "count the GPUs");
  }
  if (count == 0) {
    core::fail(RINGLET_ERROR_SYSTEM,
               "the CUDA driver finds no GPU; see nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  return count;
}

bool finds_a_gpu(bool complaining) {
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, the child leaves no status
  const pid_t child = fork();
  if (child < 0) core::fail_system("start a process");
  if (child == 0) {
    if (!complaining) close(STDERR_FILENO);
    _exit(run_guarded([] { return gpu_count() > 0 ? 0 : exit_failure; }));
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status))
    complain(fmt::format("starting the CUDA driver ended with signal {}", WTERMSIG(status)));
  return status == 0;
}

Gpu::Gpu(int ordinal) : ordinal_(ordinal) {
  check_cuda(driver::cuDeviceGet(&device_, ordinal), "find the GPU");
  check_cuda(driver::cuDevicePrimaryCtxRetain(&context_, device_), "open the GPU");
  enter();
  check_cuda(driver::cuStreamCreate(&stream_, driver::stream_non_blocking), "create a stream");
}

Gpu::~Gpu() {
  driver::cuCtxSetCurrent(context_);
  driver::cuStreamDestroy_v2(stream_);
}

void Gpu::enter() const { check_cuda(driver::cuCtxSetCurrent(context_), "choose the GPU"); }

std::string Gpu::name() const {
  std::array<char, 256> name{};
  check_cuda(driver::cuDeviceGetName(name.data(), name.size() - 1, device_), "name the GPU");
  return name.data();
}

Gpu::Memory Gpu::allocate(std::size_t bytes, bool mappable) const {
  if (mappable) {
    void* memory = nullptr;
    if (const auto result = ringlet_mem_alloc_cuda(ordinal_, bytes, &memory))
      throw core::Error(result, ringlet_last_error());
    return {static_cast<std::byte*>(memory), ringlet_mem_free};
  }
  enter();
  driver::Address address = 0;
  check_cuda(driver::cuMemAlloc_v2(&address, bytes),
             fmt::format("allocate {} on GPU {}", core::format_bytes(bytes), ordinal_));
  return {reinterpret_cast<std::byte*>(address), [this](std::byte* owned) {
            driver::cuCtxSetCurrent(context_);
            driver::cuMemFree_v2(address_of(owned));
          }};
}

void Gpu::copy(std::byte* to, const std::byte* from, std::size_t bytes) const {
  enter();
  if (bytes > 0)
    check_cuda(driver::cuMemcpyDtoDAsync_v2(address_of(to), address_of(from), bytes, stream_),
               "copy on the GPU");
}

void Gpu::upload(std::byte* to, const void* from, std::size_t bytes) const {
  finish();
  if (bytes > 0)
    check_cuda(driver::cuMemcpyHtoDAsync_v2(address_of(to), from, bytes, stream_), "upload data");
  finish();
}

void Gpu::download(void* to, const std::byte* from, std::size_t bytes) const {
  finish();
  if (bytes > 0)
    check_cuda(driver::cuMemcpyDtoHAsync_v2(to, address_of(from), bytes, stream_), "download data");
  finish();
}

void Gpu::finish() const {
  enter();
  check_cuda(driver::cuStreamSynchronize(stream_), "finish the GPU's work");
}

std::function<void()> Gpu::capture(const std::function<void()>& calls) const {
  enter();
  driver::Graph graph = nullptr;
  driver::GraphExec instance = nullptr;
  check_cuda(driver::cuStreamBeginCapture_v2(stream_, driver::capture_thread_local), "capture");
  calls();
  check_cuda(driver::cuStreamEndCapture(stream_, &graph), "end a capture");
  const int result = driver::cuGraphInstantiateWithFlags(&instance, graph, 0);
  driver::cuGraphDestroy(graph);
  check_cuda(result, "instantiate a graph");
  const std::shared_ptr<CUgraphExec_st> owner(instance, std::ref(driver::cuGraphExecDestroy));
  // Otherwise the first launch uploads it, while another rank's kernel may be spinning.
  check_cuda(driver::cuGraphUpload(instance, stream_), "upload a graph");
  finish();
  return [this, owner] {
    enter();
    check_cuda(driver::cuGraphLaunch(owner.get(), stream_), "launch a graph");
  };
}

}  // namespace ringlet::cli
