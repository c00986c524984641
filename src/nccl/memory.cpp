// The entry points that allocate and register memory.
#include "cuda.hpp"
#include "group.hpp"

namespace ringlet::nccl {
namespace {

void deregister(Comm* comm, const void* handle) {
  if (handle == nullptr) return;
  const SharedComm held = hold(comm);
  const ringlet_comm_t ready = held->ready();
  const Region& region = held->region(handle);
  if (region.shared) check(ringlet_comm_withdraw(ready, region.memory));
  held->remove_region(region);
}

}  // namespace

NCCL_EXPORT Result ncclMemAlloc(void** memory, std::size_t bytes) {
  return boundary(__func__, [&] {
    check(cuda::has_gpu() ? ringlet_mem_alloc_cuda(cuda::current_device(), bytes, memory)
                          : ringlet_mem_alloc(bytes, memory));
  });
}
NCCL_TWIN(ncclMemAlloc);

NCCL_EXPORT Result ncclMemFree(void* memory) {
  return boundary(__func__, [&] { check(ringlet_mem_free(memory)); });
}
NCCL_TWIN(ncclMemFree);

// This is a hint that one rank may give alone. Memory that cannot be offered, such as the host's or
// another GPU's, is only recorded, and calls on it give the same results.
NCCL_EXPORT Result ncclCommRegister(Comm* comm, void* memory, std::size_t bytes, void** handle) {
  return boundary(__func__, [&] {
    const SharedComm held = hold(comm);
    required(handle, "handle");
    Region& region = held->add_region(memory);
    *handle = &region;
    if (held->state != Comm::State::open || cuda::gpu_of(memory) != held->device) return;
    region.shared = ringlet_comm_offer(held->handle(), memory, bytes) == RINGLET_SUCCESS;
  });
}
NCCL_TWIN(ncclCommRegister);

NCCL_EXPORT Result ncclCommDeregister(Comm* comm, void* handle) {
  return boundary(__func__, [&] { deregister(comm, handle); });
}
NCCL_TWIN(ncclCommDeregister);

NCCL_EXPORT Result ncclCommWindowRegister(Comm* comm, void* memory, std::size_t bytes,
                                          Region** window, int /*flags*/) {
  return groupable(__func__, [&] {
    const SharedComm held = hold(comm);
    required(window, "win") = nullptr;
    if (memory == nullptr || bytes == 0)
      fail(Result::invalid_argument, "a window needs a buffer of 1 byte or more");
    Region& region = held->add_region(memory);
    *window = &region;
    // Mappable host memory needs no registration, and other host memory can have none.
    if (!cuda::gpu_of(memory)) return Result::success;
    const auto share = [=, &region] {
      check(ringlet_comm_register(held->require_handle(), memory, bytes));
      region.shared = true;
    };
    return submit(Task{share, held});
  });
}
NCCL_TWIN(ncclCommWindowRegister);

NCCL_EXPORT Result ncclCommWindowDeregister(Comm* comm, Region* window) {
  return boundary(__func__, [&] { deregister(comm, window); });
}
NCCL_TWIN(ncclCommWindowDeregister);

NCCL_EXPORT Result ncclWinGetUserPtr(Comm* comm, Region* window, void** memory) {
  return boundary(__func__,
                  [&] { required(memory, "outUserPtr") = hold(comm)->region(window).memory; });
}
NCCL_TWIN(ncclWinGetUserPtr);

}  // namespace ringlet::nccl
