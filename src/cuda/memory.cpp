#include "cuda/memory.hpp"

#include <sys/mman.h>

#include <bit>
#include <functional>
#include <vector>

#include "base/mapping.hpp"

namespace ringlet::core::cuda {
namespace {

constexpr CUmemAllocationHandleType by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

// Undoes, last first, as much as was done. Errors are ignored: at exit the driver may have gone.
struct Memory final : DeviceMemory {
  explicit Memory(const Site& site) : context(site.context) {}
  ~Memory() override {
    const Inside inside(context);
    for (auto step = undo.rbegin(); step != undo.rend(); ++step) (*step)();
  }

  CUcontext context;
  std::vector<std::function<void()>> undo;
};

// A reference to physical memory. A mapping holds one of its own.
struct Physical {
  Physical() = default;
  Physical(const Physical&) = delete;
  ~Physical() {
    if (held) driver::cuMemRelease(handle);
  }
  void take(int result, const char* action) {
    check(result, action);
    held = true;
  }
  // False for memory that cuMemMap did not map.
  bool retain(const std::byte* data) {
    return held = driver::cuMemRetainAllocationHandle(&handle, const_cast<std::byte*>(data)) ==
                  CUDA_SUCCESS;
  }

  CUmemGenericAllocationHandle handle = 0;
  bool held = false;
};

struct Range {
  CUdeviceptr base = 0;
  std::size_t size = 0;
};

Range allocation_of(const std::byte* data, std::size_t bytes) {
  Range range;
  check(driver::cuMemGetAddressRange(&range.base, &range.size, address_of(data)),
        "find the buffer's allocation");
  if (address_of(data) + bytes > range.base + range.size) {
    fail(RINGLET_ERROR_SYSTEM, "the range is not inside one allocation");
  }
  return range;
}

CUmemLocation location_of(const Site& site) {
  CUmemLocation location{};
  location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  location.id = site.device;
  return location;
}

void grant(const Site& site, Range range) {
  const CUmemAccessDesc access{location_of(site), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  check(driver::cuMemSetAccess(range.base, range.size, &access, 1), "give this GPU access");
}

void map(const Site& site, const Physical& physical, std::size_t size, Memory& memory) {
  CUdeviceptr base = 0;
  check(driver::cuMemAddressReserve(&base, size, 0, 0, 0), "reserve GPU addresses");
  memory.undo.emplace_back([=] { driver::cuMemAddressFree(base, size); });
  check(driver::cuMemMap(base, size, 0, physical.handle, 0), "map GPU memory");
  memory.undo.emplace_back([=] { driver::cuMemUnmap(base, size); });
  grant(site, {base, size});
  memory.data = pointer_to(base);
}

void create_shareable(const Site& site, std::size_t bytes, Memory& memory) {
  if (site.attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) == 0) {
    fail(RINGLET_ERROR_SYSTEM, "this GPU's driver cannot share memory by descriptor");
  }
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = by_descriptor;
  properties.location = location_of(site);
  // Without this a NIC cannot register the memory, which the program may want of ncclMemAlloc's.
  properties.allocFlags.gpuDirectRDMACapable =
      site.attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
  std::size_t granule = 0;
  check(driver::cuMemGetAllocationGranularity(&granule, &properties,
                                              CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
        "find the GPU's page size");
  const std::size_t size = round_up(bytes, granule);
  Physical physical;
  physical.take(driver::cuMemCreate(&physical.handle, size, &properties, 0), "allocate GPU memory");
  map(site, physical, size, memory);
}

}  // namespace

DeviceMemoryPtr allocate(const Site& site, std::size_t bytes, Sharing sharing) {
  auto memory = std::make_shared<Memory>(site);
  CUdeviceptr address = 0;
  if (sharing == Sharing::descriptor) {
    create_shareable(site, bytes, *memory);
    address = address_of(memory->data);
  } else if (sharing == Sharing::none &&
             site.attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0) {
    // Unlike cuMemAlloc and cuMemFree, these never wait for another rank's spinning kernel.
    check(driver::cuMemAllocAsync(&address, bytes, site.stream), "allocate GPU memory");
    memory->undo.emplace_back(
        [address, stream = site.stream] { driver::cuMemFreeAsync(address, stream); });
  } else {
    // A handle shares the whole 2 MiB block that a smaller allocation was cut from.
    check(driver::cuMemAlloc(&address, round_up(bytes, 2 << 20)), "allocate GPU memory");
    memory->undo.emplace_back([address] { driver::cuMemFree(address); });
  }
  memory->data = pointer_to(address);
  check(driver::cuMemsetD8Async(address, 0, bytes, site.stream), "clear GPU memory");
  check(driver::cuStreamSynchronize(site.stream), "clear GPU memory");
  return memory;
}

DeviceMemoryPtr pin(const Site& site, std::byte* host, std::size_t bytes) {
  auto memory = std::make_shared<Memory>(site);
  // A fork would make the pages copy-on-write, and the next write could move this process to a
  // copy that the GPU does not see.
  if (madvise(host, bytes, MADV_DONTFORK) < 0) fail_system("keep pinned memory from forks");
  check(driver::cuMemHostRegister(host, bytes, CU_MEMHOSTREGISTER_DEVICEMAP), "pin host memory");
  memory->undo.emplace_back([host] { driver::cuMemHostUnregister(host); });
  CUdeviceptr address = 0;
  check(driver::cuMemHostGetDevicePointer(&address, host, 0), "map host memory on the GPU");
  memory->data = pointer_to(address);
  return memory;
}

Export export_range(const std::byte* data, std::size_t bytes) {
  const Range range = allocation_of(data, bytes);
  Export exported;
  exported.terms.size = range.size;
  exported.terms.offset = address_of(data) - range.base;
  if (Physical physical; physical.retain(data)) {
    int number = -1;
    check(driver::cuMemExportToShareableHandle(&number, physical.handle, by_descriptor, 0),
          "export GPU memory");
    exported.file = Descriptor(number);
    exported.terms.sharing = Sharing::descriptor;
    return exported;
  }
  CUipcMemHandle handle;
  check(driver::cuIpcGetMemHandle(&handle, range.base), "get an IPC handle");
  exported.terms.handle = std::bit_cast<decltype(exported.terms.handle)>(handle);
  exported.terms.sharing = Sharing::handle;
  return exported;
}

DeviceMemoryPtr import(const Site& site, const Export& exported) {
  auto memory = std::make_shared<Memory>(site);
  if (exported.terms.sharing == Sharing::descriptor) {
    // The driver takes the descriptor's number in place of a pointer, and leaves it ours to close.
    void* number = reinterpret_cast<void*>(static_cast<std::intptr_t>(exported.file.get()));
    Physical physical;
    physical.take(driver::cuMemImportFromShareableHandle(&physical.handle, number, by_descriptor),
                  "import a peer's GPU memory");
    map(site, physical, exported.terms.size, *memory);
  } else {
    CUdeviceptr base = 0;
    check(driver::cuIpcOpenMemHandle(&base, std::bit_cast<CUipcMemHandle>(exported.terms.handle),
                                     CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
          "open a peer's IPC handle");
    memory->undo.emplace_back([base] { driver::cuIpcCloseMemHandle(base); });
    memory->data = pointer_to(base);
  }
  memory->data += exported.terms.offset;
  return memory;
}

void reach(const Site& site, const Site& owner, const std::byte* data, std::size_t bytes) {
  if (site.device == owner.device) return;
  {
    const Inside inside(owner.context);
    // Peer access between contexts does not cover such memory.
    if (Physical physical; physical.retain(data)) return grant(site, allocation_of(data, bytes));
    // Nor does it cover a pool's, and that has no legacy handle either.
    int ordinary = 0;
    void* value = &ordinary;
    int which = CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE;
    check(driver::cuPointerGetAttributes(1, &which, &value, address_of(data)),
          "look at a peer's GPU memory");
    if (ordinary == 0)
      fail(RINGLET_ERROR_SYSTEM, "peer access does not cover managed or pooled memory");
  }
  const int result = driver::cuCtxEnablePeerAccess(owner.context, 0);
  if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) check(result, "enable peer access");
}

}  // namespace ringlet::core::cuda
