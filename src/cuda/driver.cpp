#include "cuda/driver.hpp"

#include <cudaTypedefs.h>

#include <type_traits>

namespace ringlet::core::cuda {
namespace {

// A type from cuda.h as the table spells it: with an int for each enum.
template <typename T>
using Spelled = std::conditional_t<std::is_enum_v<std::remove_pointer_t<T>>,
                                   std::conditional_t<std::is_pointer_v<T>, int*, int>, T>;

template <typename... Ours, typename... Theirs>
constexpr bool matches(const driver::Function<Ours...>& /*ours*/,
                       CUresult (* /*theirs*/)(Theirs...)) {
  return std::is_same_v<int(Ours...), int(Spelled<Theirs>...)>;
}

#define RINGLET_CHECK(symbol, ...) static_assert(matches(driver::symbol, decltype(&::symbol){}));
RINGLET_DRIVER_FUNCTIONS(RINGLET_CHECK)
static_assert(matches(driver::get_capture_info, PFN_cuStreamGetCaptureInfo_v11030{}));
static_assert(matches(driver::update_capture_dependencies,
                      PFN_cuStreamUpdateCaptureDependencies_v11030{}));
static_assert(matches(driver::synchronize_context, PFN_cuCtxSynchronize_v2000{}));
static_assert(matches(driver::elapsed_time, PFN_cuEventElapsedTime_v2000{}));
static_assert(driver::error_no_device == CUDA_ERROR_NO_DEVICE &&
              driver::capture_thread_local == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL &&
              driver::pointer_memory_type == CU_POINTER_ATTRIBUTE_MEMORY_TYPE &&
              driver::pointer_device_ordinal == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL &&
              driver::memory_type_host == CU_MEMORYTYPE_HOST &&
              driver::memory_type_device == CU_MEMORYTYPE_DEVICE &&
              driver::stream_non_blocking == CU_STREAM_NON_BLOCKING);

}  // namespace

void check(int result, const char* action) {
  if (result == CUDA_SUCCESS) return;
  throw Error(
      result == CUDA_ERROR_OUT_OF_MEMORY ? RINGLET_ERROR_OUT_OF_MEMORY : RINGLET_ERROR_SYSTEM,
      driver::describe(result, action));
}

int Site::attribute(CUdevice_attribute which) const {
  int value = 0;
  return driver::cuDeviceGetAttribute(&value, which, device) == CUDA_SUCCESS ? value : 0;
}

}  // namespace ringlet::core::cuda
