// Which GPU a call uses, and what Ringlet leaves alone.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "gpu.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

void check_sum(const Communicator& comm, const Gpu& gpu, void* stream) {
  const std::span values = gpu.put(std::vector(3000, comm.rank() + 1));
  Request request;
  comm.all_reduce(values, RINGLET_SUM, {.request = &request, .stream = stream});
  request.wait();
  CHECK(gpu.get(values) == std::vector(3000, comm.size() * (comm.size() + 1) / 2));
}

bool has_context(int ordinal) {
  unsigned flags = 0;
  int active = 0;
  cu(cuDevicePrimaryCtxGetState(ordinal, &flags, &active));
  return active != 0;
}

}  // namespace

TEST_CASE("the device comes from the buffer, and no other GPU gets a context") {
  run_processes({0, 0}, {}, [](Communicator& comm) {
    const Gpu gpu(comm.rank() + 1);
    check_sum(comm, gpu, nullptr);
    CUcontext current = nullptr;
    cu(cuCtxGetCurrent(&current));
    CHECK(current == nullptr);
    for (int ordinal = 0; ordinal < gpu_count(); ++ordinal)
      CHECK_EQ(has_context(ordinal), ordinal == gpu.ordinal);

    const Gpu other(gpu.ordinal + 1);
    other.inside([&] {
      CUcontext before = nullptr;
      cu(cuCtxGetCurrent(&before));
      check_sum(comm, gpu, gpu.stream);
      cu(cuCtxGetCurrent(&current));
      CHECK(current == before);
    });
  });
}

TEST_CASE("calls on host memory do not start the driver") {
  run_processes({0, 0}, {}, [](Communicator& comm) {
    std::vector<int> values{1};
    comm.all_reduce(values);
    int count = 0;
    CHECK_EQ(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
  });
}

TEST_CASE("a buffer on the wrong GPU is refused with the rank and both devices" *
          doctest::test_suite("two GPUs")) {
  REQUIRE_GE(gpu_count(), 2);
  run_on_gpus(Ranks::processes, 2, {}, [](Communicator& comm, Gpu& gpu) {
    check_sum(comm, gpu, gpu.stream);
    if (comm.rank() == 1) {
      const Gpu wrong(0);
      const Output stray(wrong.arena, 4, RINGLET_INT32);
      expect_error(RINGLET_ERROR_INVALID_ARGUMENT,
                   {"rank 1 passed a buffer on GPU 0, but its communicator uses GPU 1"},
                   [&] { comm.all_reduce(stray); });
      expect_error(RINGLET_ERROR_INVALID_ARGUMENT,
                   {"rank 1's input is on GPU 1, but its output is on GPU 0"}, [&] {
                     comm.all_reduce({gpu.arena, 4, RINGLET_INT32}, stray);
                   });
    }
    check_sum(comm, gpu, gpu.stream);
  });
}

TEST_CASE("what a kernel cannot do is refused, and the communicator stays usable") {
  run_on_gpus(Ranks::threads, 1, {}, [](Communicator& comm, Gpu& gpu) {
    const Output memory(gpu.arena, 4, RINGLET_INT32);
    std::vector<int> host(4);
    ringlet_status_t status{};
    const auto code = RINGLET_ERROR_INVALID_ARGUMENT;
    expect_error(code, {"input is in host memory, but its output is on GPU 0"},
                 [&] { comm.all_reduce(host, memory); });
    expect_error(code, {"options->memory says CUDA"},
                 [&] { comm.all_reduce(host, RINGLET_SUM, {.memory = RINGLET_MEMORY_CUDA}); });
    expect_error(code, {"RINGLET_ANY_SOURCE"}, [&] { comm.recv(memory, RINGLET_ANY_SOURCE); });
    expect_error(code, {"status is not null"}, [&] { comm.recv(memory, 0, {}, &status); });
    expect_error(RINGLET_ERROR_INVALID_USAGE, {"must be in one group"},
                 [&] { comm.send(memory, 0); });
    expect_error(code, {"is not on a GPU"}, [&] { comm.register_memory(host.data(), 4); });
    expect_error(code, {"is not registered"}, [&] { comm.deregister_memory(gpu.arena); });
    void* none = nullptr;
    expect_error(code, {"device is 99"}, [&] { check(ringlet_mem_alloc_cuda(99, 8, &none)); });
    check_sum(comm, gpu, gpu.stream);
  });
}

TEST_CASE("threads that share a GPU and its legacy default stream get an error, not a deadlock") {
  run_on_gpus(Ranks::threads_on_one_gpu, 2, {}, [](Communicator& comm, Gpu& gpu) {
    expect_error(RINGLET_ERROR_INVALID_USAGE, {"legacy default stream"},
                 [&] { check_sum(comm, gpu, nullptr); });
  });
}

TEST_CASE("sixteen ranks share one GPU") {
  run_on_gpus(Ranks::threads_on_one_gpu, 16, {"RINGLET_PIECE_SIZE=8192"},
              [](Communicator& comm, Gpu& gpu) { check_sum(comm, gpu, gpu.stream); });
}

TEST_CASE("GPUs fall back to handles, and then to pinned host memory" *
          doctest::test_suite("stand-in")) {
  REQUIRE(on_stand_in());
  for (const auto& [lack, transport] : {std::pair{"STAND_IN_NO_DESCRIPTORS", "cuda_ipc_legacy"},
                                        {"STAND_IN_NO_PEER_ACCESS", "shm"},
                                        {"STAND_IN_NO_POOLS", "cuda_ipc"}}) {
    run_processes({0, 0}, {},
                  [lack = lack, transport = std::string(transport)](Communicator& comm) {
                    setenv(lack, "1", 1);
                    setenv("STAND_IN_GPUS", "2", 1);
                    const Gpu gpu(comm.rank());
                    comm.register_memory(gpu.arena, Gpu::arena_bytes);
                    check_sum(comm, gpu, gpu.stream);
                    CHECK_EQ(ringlet_comm_gpu_transport(comm.get(), 1 - comm.rank()), transport);
                    comm.deregister_memory(gpu.arena);
                  });
  }
}

TEST_CASE("a stream of another context or GPU is refused, and the communicator stays usable") {
  run_processes({0}, {}, [](Communicator& comm) {
    const Gpu gpu(0);
    const Output memory(gpu.arena, 4, RINGLET_INT32);
    const auto refused = [&](CUstream stream, const std::string& words) {
      expect_error(RINGLET_ERROR_INVALID_ARGUMENT, {words},
                   [&] { comm.all_reduce(memory, RINGLET_SUM, {.stream = stream}); });
    };
    CUcontext context = nullptr;
#if CUDA_VERSION >= 13000
    cu(cuCtxCreate(&context, nullptr, 0, 0));
#else
    cu(cuCtxCreate(&context, 0, 0));
#endif
    CUstream stream = nullptr;
    cu(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    for (CUstream each : {stream, CUstream{}, CU_STREAM_PER_THREAD})
      refused(each, "not the GPU's primary");
    check_sum(comm, gpu, gpu.stream);
    cu(cuCtxPopCurrent(&context));
    refused(stream, "not the GPU's primary");
    if (gpu_count() > 1) refused(Gpu(1).stream, "it belongs to GPU 1");
    check_sum(comm, gpu, nullptr);
  });
}

TEST_CASE("a forked child inherits no page that Ringlet has pinned") {
  run_processes({0, 0}, {"RINGLET_TRANSPORTS=tcp"}, [](Communicator& comm) {
    const Gpu gpu(comm.rank());
    check_sum(comm, gpu, gpu.stream);
    std::vector<void*> pinned;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      void* start = reinterpret_cast<void*>(std::stoull(line, nullptr, 16));
      unsigned type = 0;
      void* answer = &type;
      CUpointer_attribute which = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
      CUdeviceptr seen = 0;
      gpu.inside([&] {
        cuPointerGetAttributes(1, &which, &answer, reinterpret_cast<CUdeviceptr>(start));
        const bool is_own = line.find(" rw-p ") != std::string::npos;
        if (is_own && type == CU_MEMORYTYPE_HOST && cuMemHostGetDevicePointer(&seen, start, 0) == 0)
          pinned.push_back(start);
      });
    }
    CHECK_FALSE(pinned.empty());
    const pid_t child = fork();
    if (child == 0) {
      for (void* page : pinned) {
        if (msync(page, 1, MS_ASYNC) == 0) _exit(1);
      }
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK_EQ(status, 0);
  });
}

TEST_CASE("ringlet_mem_alloc_cuda asks for GPUDirect exactly where the GPU has it") {
  const Gpu gpu(0);
  void* memory = nullptr;
  check(ringlet_mem_alloc_cuda(0, 100, &memory));
  gpu.inside([&] {
    int supported = 0;
    cu(cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
                            0));
    CUmemGenericAllocationHandle handle = 0;
    CUmemAllocationProp properties{};
    cu(cuMemRetainAllocationHandle(&handle, memory));
    cu(cuMemGetAllocationPropertiesFromHandle(&properties, handle));
    cu(cuMemRelease(handle));
    CHECK_EQ(int{properties.allocFlags.gpuDirectRDMACapable}, supported);
  });
  check(ringlet_mem_free(memory));
}
