// Contexts, streams and events.
#include <atomic>
#include <iostream>
#include <thread>

#include "stand_in/bench.hpp"

namespace ringlet::stand_in {
namespace {

TEST_CASE("calls need cuInit, and then a live context") {
  const Outcome outcome = run_child([] {
    int count = 0;
    CHECK(stand_in_present() == 1);
    CHECK(cuDeviceGetCount(&count) == CUDA_ERROR_NOT_INITIALIZED);
    OK(cuInit(0));
    OK(cuDeviceGetCount(&count));
    CHECK(count == 4);
    CHECK(run_child([] { CHECK(cuInit(0) == CUDA_ERROR_NOT_INITIALIZED); }).passed);

    CUdeviceptr address = 0;
    CHECK(cuMemAlloc(&address, 8) == CUDA_ERROR_INVALID_CONTEXT);
    CHECK(cuStreamSynchronize(nullptr) == CUDA_ERROR_INVALID_CONTEXT);
    CUcontext second = use_gpu(2);
    CUstream stream = new_stream();
    use_gpu(1);
    CUdevice device = 0;
    OK(cuCtxPushCurrent(second));
    std::thread([&] { CHECK(cuCtxGetDevice(&device) == CUDA_ERROR_INVALID_CONTEXT); }).join();
    OK(cuDevicePrimaryCtxRelease(2));
    CHECK(cuMemAlloc(&address, 8) == CUDA_ERROR_CONTEXT_IS_DESTROYED);
    CHECK(cuStreamQuery(stream) == CUDA_ERROR_INVALID_HANDLE);
    OK(cuCtxPopCurrent(nullptr));
    OK(cuCtxGetDevice(&device));
    CHECK(device == 1);
  });
  CHECK_MESSAGE(outcome.passed, outcome.output);
}

TEST_CASE("GPUs differ from each other, but not between processes") {
  const auto identity = [](int ordinal) {
    return passes([=] {
      CUuuid uuid{};
      char bus_id[16];
      OK(cuDeviceGetUuid_v2(&uuid, ordinal));
      OK(cuDeviceGetPCIBusId(bus_id, sizeof bus_id, ordinal));
      std::cout << std::string(uuid.bytes, sizeof uuid.bytes) << bus_id;
    });
  };
  const std::string first = identity(0);
  const std::string second = identity(1);
  CHECK(first == identity(0));
  CHECK(first.substr(0, 16) != second.substr(0, 16));
  CHECK(first.substr(16) != second.substr(16));
}

TEST_CASE("another context's stream takes no launch and no event, but may wait for one") {
  passes([] {
    CUstream stream = new_stream();
    use_gpu(1);
    CUevent event = new_event();
    CHECK(launch("probe_count", {0, zeros(4)}, stream) == CUDA_ERROR_INVALID_HANDLE);
    CHECK(cuEventRecord(event, stream) == CUDA_ERROR_INVALID_HANDLE);
    OK(cuStreamWaitEvent(stream, event, 0));
  });
}

TEST_CASE("a stream is asynchronous, and an event carries its order to another") {
  passes([] {
    const Gate gate;
    const Gate reached;
    CUstream first = new_stream();
    CUstream second = new_stream();
    CUevent start = new_event();
    CUevent event = new_event();
    OK(cuEventRecord(start, first));
    gate.hold(first);
    OK(cuEventRecord(event, first));
    OK(cuStreamWaitEvent(second, event, 0));
    OK(launch("probe_signal", {0, reached.address(), 7}, second));
    let_time_pass();
    CHECK(reached.value() == 0);
    CHECK(cuEventQuery(event) == CUDA_ERROR_NOT_READY);
    CHECK(cuStreamQuery(second) == CUDA_ERROR_NOT_READY);
    OK(launch("probe_signal", {0, gate.address(), 1}, new_stream()));
    OK(cuStreamSynchronize(second));
    CHECK(reached.value() == 7);
    CHECK(stand_in_launches() == 3);
    float milliseconds = 0;
    OK(cuEventElapsedTime(&milliseconds, start, event));
    CHECK(milliseconds >= 20);
  });
}

// Whether work on the second stream waits for work on the first.
bool follows(CUstream earlier, CUstream later) {
  const Gate gate;
  gate.hold(earlier);
  CUevent event = new_event();
  OK(cuEventRecord(event, later));
  const bool waits = cuEventQuery(event) == CUDA_ERROR_NOT_READY;
  gate.open();
  OK(cuCtxSynchronize());
  return waits;
}

TEST_CASE("the legacy stream and the blocking streams wait for each other") {
  passes([] {
    CUstream blocking = new_stream(CU_STREAM_DEFAULT);
    CHECK(follows(blocking, nullptr));
    CHECK(follows(CU_STREAM_LEGACY, blocking));
    CHECK(follows(CU_STREAM_PER_THREAD, nullptr));
    CHECK(!follows(CU_STREAM_PER_THREAD, blocking));
    CHECK(!follows(new_stream(), nullptr));
    CHECK(!follows(nullptr, new_stream()));

    Gate().hold(CU_STREAM_PER_THREAD);
    CHECK(cuStreamQuery(CU_STREAM_PER_THREAD) == CUDA_ERROR_NOT_READY);
    std::thread([] {
      use_gpu(0);
      OK(cuStreamQuery(CU_STREAM_PER_THREAD));
    }).join();
  });
}

TEST_CASE("a host function runs in stream order, and may not call the driver") {
  passes([] {
    const Gate gate;
    std::atomic<CUresult> result = CUDA_ERROR_UNKNOWN;
    gate.hold(nullptr);
    const CUhostFn function = [](void* place) {
      *static_cast<std::atomic<CUresult>*>(place) = cuCtxSynchronize();
    };
    OK(cuLaunchHostFunc(nullptr, function, &result));
    let_time_pass();
    CHECK(result.load() == CUDA_ERROR_UNKNOWN);
    gate.open();
    OK(cuCtxSynchronize());
    CHECK(result.load() == CUDA_ERROR_NOT_PERMITTED);
  });
}

// Whether the call returns only after a spinning kernel has ended.
bool waits_for_kernel(const std::function<CUresult()>& call) {
  const Gate gate;
  gate.hold(new_stream());
  std::thread opener([&] {
    let_time_pass();
    gate.open();
  });
  OK(call());
  const bool waited = gate.value() == 1;
  opener.join();
  return waited;
}

TEST_CASE("calls that may synchronise a GPU wait for its kernels, and pools do not") {
  passes([] {
    CUcontext peer = use_gpu(1);
    use_gpu(0);
    CUdeviceptr address = 0;
    CUmodule module = nullptr;
    char host[64];
    void* pinned = nullptr;
    CHECK(waits_for_kernel([&] { return cuMemAlloc(&address, 8); }));
    CHECK(waits_for_kernel([&] { return cuMemFree(address); }));
    CHECK(waits_for_kernel([&] { return cuMemHostRegister(host, sizeof host, 0); }));
    CHECK(waits_for_kernel([&] { return cuMemHostUnregister(host); }));
    CHECK(waits_for_kernel([&] { return cuMemHostAlloc(&pinned, 8, 0); }));
    CHECK(waits_for_kernel([&] { return cuMemFreeHost(pinned); }));
    CHECK(waits_for_kernel([&] { return cuModuleLoadData(&module, "an image"); }));
    CHECK(waits_for_kernel([&] { return cuCtxEnablePeerAccess(peer, 0); }));

    CUstream held = new_stream();
    CUstream stream = new_stream();
    Gate().hold(held);
    OK(cuMemAllocAsync(&address, 8, stream));
    OK(cuMemFreeAsync(address, stream));
    OK(cuStreamSynchronize(stream));
    CHECK(cuStreamQuery(held) == CUDA_ERROR_NOT_READY);
  });
}

}  // namespace
}  // namespace ringlet::stand_in
