#include "cuda.hpp"

#include "errors.hpp"

namespace ringlet::nccl::cuda {
namespace {

void check(int result, const char* action) {
  if (result != 0) throw Failure(Result::cuda_error, driver::describe(result, action));
}

struct Place {
  enum Kind : unsigned {
    unknown,
    pinned = driver::memory_type_host,
    gpu = driver::memory_type_device
  };
  Kind kind = unknown;
  int device = 0;
};

Place locate(const void* memory) {
  int attributes[] = {driver::pointer_memory_type, driver::pointer_device_ordinal};
  Place place;
  void* answers[] = {&place.kind, &place.device};
  const int result =
      driver::cuPointerGetAttributes(2, attributes, answers, driver::address_of(memory));
  return result == 0 ? place : Place();
}

class InContext {
 public:
  explicit InContext(int ordinal) {
    driver::Context context = nullptr;
    check(driver::cuDeviceGet(&device_, ordinal), "find the GPU");
    check(driver::cuDevicePrimaryCtxRetain(&context, device_), "use the GPU");
    check(driver::cuCtxPushCurrent_v2(context), "use the GPU");
  }
  InContext(const InContext&) = delete;
  ~InContext() {
    driver::Context context = nullptr;
    driver::cuCtxPopCurrent_v2(&context);
    driver::cuDevicePrimaryCtxRelease_v2(device_);
  }

 private:
  int device_ = 0;
};

void refuse_capture(Stream stream, const char* what) {
  int capturing = 0;
  check(driver::get_capture_info(stream, &capturing, nullptr, nullptr, nullptr, nullptr),
        "use the stream");
  if (capturing != 0)
    fail(Result::invalid_usage, "the host reads {}, so the call cannot be captured", what);
}

}  // namespace

bool has_gpu() {
  int count = 0;
  return driver::cuInit(0U) == 0 && driver::cuDeviceGetCount(&count) == 0 && count > 0;
}

int current_device() {
  int device = 0;
  return driver::cuCtxGetDevice(&device) == 0 ? device : 0;
}

std::optional<int> gpu_of(const void* memory) {
  const Place place = locate(memory);
  return place.kind == Place::gpu ? std::optional(place.device) : std::nullopt;
}

void read_in_order(void* to, const void* from, std::size_t bytes, Stream stream) {
  const Place place = locate(from);
  if (place.kind != Place::unknown) {
    const InContext context(place.kind == Place::gpu ? place.device : current_device());
    refuse_capture(
        stream,
        "an ncclScalarDevice factor that is a 64-bit integer, or is not on the buffers' GPU");
    if (place.kind == Place::gpu) {
      check(driver::cuMemcpyDtoHAsync_v2(to, driver::address_of(from), bytes, stream),
            "read a factor");
    }
    check(driver::cuStreamSynchronize(stream), "wait for the stream");
  }
  if (place.kind != Place::gpu) std::memcpy(to, from, bytes);
}

void await_if_pinned(const void* input, const void* output, Stream stream) {
  Place place = locate(input);
  if (place.kind == Place::unknown) place = locate(output);
  if (place.kind != Place::pinned) return;
  // A default stream's handle needs a context.
  driver::Context current = nullptr;
  driver::cuCtxGetCurrent(&current);
  std::optional<InContext> context;
  if (current == nullptr) context.emplace(place.device);
  refuse_capture(stream, "buffers in pinned host memory");
  check(driver::cuStreamSynchronize(stream), "wait for the stream");
}

void record(Event event, Stream stream) {
  check(driver::cuEventRecord(event, stream), "record the launch event");
}

}  // namespace ringlet::nccl::cuda
