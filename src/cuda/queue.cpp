#include "cuda/queue.hpp"

#include <algorithm>
#include <list>

// The kernels, compiled for every chip.
extern "C" const unsigned long long ringlet_fatbin[];

namespace ringlet::core::cuda {
namespace {

// More captures than this are not open at once on one communicator.
constexpr std::size_t remembered_captures = 16;

class Event final : public DeviceEvent {
 public:
  explicit Event(CUcontext context) : context_(context) {
    check(driver::cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING), "create an event");
  }
  Event(const Event&) = delete;
  ~Event() override {
    const Inside inside(context_);
    driver::cuEventDestroy(event_);
  }

  bool done() override {
    const Inside inside(context_);
    const int result = driver::cuEventQuery(event_);
    if (result != CUDA_ERROR_NOT_READY) check(result, "finish the GPU's work");
    return result == CUDA_SUCCESS;
  }

  // While a stream is captured, `external` makes these two act on the event itself at each replay.
  // Without it they only draw an edge inside the graph.
  void record(CUstream stream, bool external = false) const {
    check(external ? driver::cuEventRecordWithFlags(event_, stream, CU_EVENT_RECORD_EXTERNAL)
                   : driver::cuEventRecord(event_, stream),
          "record an event on the stream");
  }
  void hold_back(CUstream stream, bool external = false) const {
    check(driver::cuStreamWaitEvent(stream, event_,
                                    external ? CU_EVENT_WAIT_EXTERNAL : CU_EVENT_WAIT_DEFAULT),
          "make the stream wait for an event");
  }

 private:
  CUcontext context_;
  CUevent event_ = nullptr;
};

// Every kernel waits for `latest_` and then records it, be it eager or replayed.
class Queue final : public DeviceQueue {
 public:
  Queue(const Site& site, const Kernels& kernels)
      : context_(site.context), kernels_(kernels), latest_(context_), joint_(context_) {}

  void launch(Kernel kernel, int blocks, const Launch& launch,
              std::span<void* const> streams) override {
    const Inside inside(context_);
    const auto stream = static_cast<CUstream>(streams[0]);
    for (void* other : streams.subspan(1)) {
      joint_.record(static_cast<CUstream>(other));
      joint_.hold_back(stream);
    }
    const std::optional<cuuint64_t> id = capture_of(stream);
    auto capture = std::find_if(captures_.begin(), captures_.end(),
                                [&](const Capture& known) { return known.id == id; });
    if (capture != captures_.end()) {
      capture->latest.hold_back(stream);
    } else {
      latest_.hold_back(stream, id.has_value());
    }

    const LoadedKernel& loaded = kernels_[static_cast<int>(kernel)];
    void* parameter = const_cast<Launch*>(&launch);
    check(driver::cuLaunchKernel(loaded.function, blocks, 1, 1, loaded.threads, 1, 1, 0, stream,
                                 &parameter, nullptr),
          "launch the kernel on the stream");

    latest_.record(stream, id.has_value());
    if (id && capture == captures_.end()) {
      if (captures_.size() == remembered_captures) captures_.pop_back();
      capture = captures_.emplace(captures_.begin(), *id, context_);
    }
    if (id) capture->latest.record(stream);
    for (void* other : streams.subspan(1))
      (id ? capture->latest : latest_).hold_back(static_cast<CUstream>(other));
  }

  bool idle() override { return latest_.done(); }

 private:
  // Orders the kernels inside one graph, which may lie on different branches.
  struct Capture {
    Capture(cuuint64_t id, CUcontext context) : id(id), latest(context) {}
    cuuint64_t id;
    Event latest;
  };

  CUcontext context_;
  Kernels kernels_;
  Event latest_;
  Event joint_;
  std::list<Capture> captures_;
};

}  // namespace

Kernels load_kernels() {
  CUmodule module = nullptr;
  check(driver::cuModuleLoadData(&module, ringlet_fatbin),
        "load the kernels, which need compute capability 8.0 and a driver for the CUDA that built "
        "them");
  Kernels kernels;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    auto& [function, threads] = kernels[i];
    // Even with lazy loading, getting a function loads it.
    check(driver::cuModuleGetFunction(&function, module, kernel_names[i]), "load a kernel");
    check(driver::cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function),
          "load a kernel");
    threads = std::min(threads, max_block_threads);
  }
  return kernels;
}

std::unique_ptr<DeviceQueue> make_queue(const Site& site, const Kernels& kernels) {
  return std::make_unique<Queue>(site, kernels);
}

std::shared_ptr<DeviceEvent> mark(const Site& site, CUstream stream) {
  auto event = std::make_shared<Event>(site.context);
  event->record(stream);
  return event;
}

std::optional<cuuint64_t> capture_of(CUstream stream) {
  int status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  check(driver::get_capture_info(stream, &status, &id, nullptr, nullptr, nullptr),
        "use the stream");
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
    check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "use the stream");
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? std::optional(id) : std::nullopt;
}

}  // namespace ringlet::core::cuda
