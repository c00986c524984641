// Virtual memory management: physical memory, reserved addresses, and sharing by descriptor.
#include <fcntl.h>

#include <bit>

#include "stand_in/regions.hpp"
#include "stand_in/streams.hpp"

using namespace ringlet::stand_in;

namespace {

constexpr std::size_t granule = 2 << 20;
constexpr CUmemAllocationHandleType by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

struct Physical {
  std::shared_ptr<Storage> storage;
  bool exportable;
  int references = 1;
  int mappings = 0;
  CUmemAllocationProp properties{};  // unless it was imported
};

struct Reservation {
  Pages pages;
  std::size_t size;
};

auto& physicals() { return immortal<std::map<CUmemGenericAllocationHandle, Physical>>(); }
auto& reservations() { return immortal<std::map<CUdeviceptr, Reservation>>(); }

CUmemGenericAllocationHandle add_physical(std::shared_ptr<Storage> storage, bool exportable) {
  const CUmemGenericAllocationHandle handle = driver().last_handle += 16;
  physicals().emplace(handle, Physical{std::move(storage), exportable});
  return handle;
}

Physical& physical_at(CUmemGenericAllocationHandle handle) {
  const auto found = physicals().find(handle);
  require(found != physicals().end() && found->second.references > 0);
  return found->second;
}

void drop_if_unused(CUmemGenericAllocationHandle handle) {
  const Physical& physical = physicals().at(handle);
  if (physical.references == 0 && physical.mappings == 0) physicals().erase(handle);
}

Gpu& gpu_in(const CUmemLocation& location) {
  require(location.type == CU_MEM_LOCATION_TYPE_DEVICE);
  return gpu_at(location.id);
}

Gpu& gpu_for(const CUmemAllocationProp* properties) {
  require(properties != nullptr && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
  require(properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_NONE ||
              (properties->requestedHandleTypes == by_descriptor && settings().descriptors),
          CUDA_ERROR_NOT_SUPPORTED);
  return gpu_in(properties->location);
}

bool is_unmapped(CUdeviceptr begin, std::size_t size) {
  const auto next = regions().lower_bound(begin);
  return region_at(begin) == nullptr && (next == regions().end() || next->first >= begin + size);
}

// Refuses the call unless whole mappings fill the range.
std::vector<Region*> mappings_in(CUdeviceptr begin, std::size_t size) {
  std::vector<Region*> found;
  CUdeviceptr at = begin;
  for (; at < begin + size; at += found.back()->size) {
    found.push_back(&region_from(at, Region::Kind::mapped));
  }
  require(size > 0 && at == begin + size);
  return found;
}

void synchronize_all(GpuSet gpus) {
  for (const Gpu& gpu : driver().gpus) {
    if (gpus[gpu.ordinal]) synchronize(gpu);
  }
}

}  // namespace

CUresult cuMemGetAllocationGranularity(size_t* size, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return entry([&] {
    gpu_for(properties);
    out(size) = granule;
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  return entry([&] {
    const Gpu& gpu = gpu_for(properties);
    require(handle != nullptr && size > 0 && size % granule == 0 && flags == 0);
    const bool exportable = properties->requestedHandleTypes == by_descriptor;
    *handle = add_physical(std::make_shared<Storage>(gpu, size, exportable), exportable);
    physical_at(*handle).properties = *properties;
  });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                CUmemGenericAllocationHandle handle) {
  return entry([&] { out(properties) = physical_at(handle).properties; });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return entry([&] {
    --physical_at(handle).references;
    drop_if_unused(handle);
  });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  return entry([&] {
    const Region* region = region_at(address_of(address));
    require(region != nullptr && region->kind == Region::Kind::mapped);
    out(handle) = region->handle;
    ++physicals().at(region->handle).references;
  });
}

CUresult cuMemExportToShareableHandle(void* result, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return entry([&] {
    const Physical& physical = physical_at(handle);
    require(result != nullptr && physical.exportable && type == by_descriptor && flags == 0);
    const int number = fcntl(physical.storage->file().number(), F_DUPFD_CLOEXEC, 0);
    require(number >= 0, CUDA_ERROR_OUT_OF_MEMORY);
    *static_cast<int*>(result) = number;
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* number,
                                        CUmemAllocationHandleType type) {
  return entry([&] {
    require(type == by_descriptor && settings().descriptors, CUDA_ERROR_NOT_SUPPORTED);
    require(handle != nullptr && address_of(number) <= INT32_MAX);
    File file(fcntl(static_cast<int>(address_of(number)), F_DUPFD_CLOEXEC, 0),
              CUDA_ERROR_INVALID_VALUE);
    *handle = add_physical(std::make_shared<Storage>(std::move(file), 0, CUDA_ERROR_INVALID_VALUE),
                           false);
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* begin, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  return entry([&] {
    require(begin != nullptr && size > 0 && size % page_bytes() == 0 && hint % page_bytes() == 0);
    require((alignment == 0 || std::has_single_bit(alignment)) && flags == 0);
    const std::size_t unit = std::max(alignment, granule);
    require(size <= SIZE_MAX - unit, CUDA_ERROR_OUT_OF_MEMORY);
    Pages pages = Pages::forbidden(size + unit);
    *begin = round_up(address_of(pages.data()), unit);
    reservations().emplace(*begin, Reservation{std::move(pages), size});
  });
}

CUresult cuMemAddressFree(CUdeviceptr begin, size_t size) {
  return entry([&] {
    const auto found = reservations().find(begin);
    require(found != reservations().end() && found->second.size == size);
    require(is_unmapped(begin, size));
    reservations().erase(found);
  });
}

CUresult cuMemMap(CUdeviceptr begin, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return entry([&] {
    Physical& physical = physical_at(handle);
    const Label& label = physical.storage->label();
    require(offset == 0, CUDA_ERROR_NOT_SUPPORTED);
    require(begin % granule == 0 && size % granule == 0 && size > 0 && size <= label.size);
    const auto after = reservations().upper_bound(begin);
    require(flags == 0 && after != reservations().begin() && is_unmapped(begin, size));
    require(begin + size <= std::prev(after)->first + std::prev(after)->second.size);
    Region region{Region::Kind::mapped, &gpu_at(static_cast<int>(label.gpu)), begin, size,
                  physical.storage->data()};
    region.storage = physical.storage;
    region.handle = handle;
    add_region(std::move(region));
    ++physical.mappings;
  });
}

// These two wait for the GPUs whose page tables they change.
CUresult cuMemUnmap(CUdeviceptr begin, size_t size) {
  return entry([&] {
    GpuSet users;
    for (const Region* region : mappings_in(begin, size)) users |= region->readers;
    synchronize_all(users);
    for (const Region* region : mappings_in(begin, size)) {
      const CUmemGenericAllocationHandle handle = region->handle;
      remove_region(*region);
      --physicals().at(handle).mappings;
      drop_if_unused(handle);
    }
  });
}

CUresult cuMemSetAccess(CUdeviceptr begin, size_t size, const CUmemAccessDesc* first,
                        size_t count) {
  return entry([&] {
    require(first != nullptr && count > 0);
    const std::span grants(first, count);
    GpuSet users;
    for (const CUmemAccessDesc& grant : grants) {
      const int user = gpu_in(grant.location).ordinal;
      users.set(user);
      for (const Region* region : mappings_in(begin, size)) {
        require(can_map(user, region->gpu->ordinal), CUDA_ERROR_INVALID_DEVICE);
      }
    }
    synchronize_all(users);
    for (Region* region : mappings_in(begin, size)) {
      for (const CUmemAccessDesc& grant : grants) {
        region->readers[grant.location.id] = grant.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
        region->writers[grant.location.id] = grant.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
      }
    }
    ++regions_version;
  });
}
