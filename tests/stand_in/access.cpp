// Checks and translates a kernel's accesses, as a GPU's page tables would, but to the byte.
#include <cstdio>

#include "stand_in/block.hpp"

namespace ringlet::stand_in {
namespace {

// A region that a GPU was found to have access to. It holds while `regions_version` stays.
struct Hit {
  std::uint64_t version;
  CUdeviceptr begin;
  std::size_t size;
  std::byte* shadow;
  const Label* lender;
  bool writable;
  bool is_host;
};

// By GPU and page.
constexpr std::size_t hits_per_gpu = 256;
Hit hits[max_gpus][hits_per_gpu];

struct Access {
  CUdeviceptr address;
  std::size_t bytes;
  bool writing;

  bool is_inside(CUdeviceptr begin, std::size_t size) const {
    return address - begin < size && bytes <= size - (address - begin);
  }

  [[noreturn, gnu::noinline]] void fault(const char* why) const {
    char text[256];
    std::snprintf(text, sizeof text, "a %s of %zu bytes at %#llx %s", writing ? "store" : "load",
                  bytes, address, why);
    Block::current().fault(text);
  }
};

bool may_use(const Gpu& gpu, const Region& region, bool writing) {
  if (region.kind == Region::Kind::ordinary && gpu.peers[region.gpu->ordinal]) return true;
  return (writing ? region.writers : region.readers)[gpu.ordinal];
}

[[gnu::noinline]] Hit look_up(const Gpu& gpu, Access access) {
  const std::lock_guard lock(driver().mutex);
  const Region* region = region_at(access.address);
  if (region == nullptr) {
    access.fault(registration_at(access.address) != nullptr
                     ? "uses the host's pointer to registered memory, not the device's"
                     : "is outside every live allocation: freed, overrun or pageable host memory");
  }
  if (!region->holds(access.address, access.bytes)) access.fault("overruns its allocation");
  if (!region->ready) access.fault("comes before its allocation in stream order");
  if (!may_use(gpu, *region, access.writing)) {
    access.fault("is in memory that this GPU was not given access to");
  }
  return {regions_version,  region->begin,  region->size,
          region->shadow,   region->lender, may_use(gpu, *region, true),
          region->is_host()};
}

}  // namespace

std::byte* touch_block_memory() {
  Block& block = Block::current();
  block.count_access();
  return block.memory();
}

void* touch(const void* address, std::size_t bytes, std::size_t alignment, bool writing) {
  Block& block = Block::current();
  block.count_access();
  const Access access{address_of(address), bytes, writing};
  if ((access.address & (alignment - 1)) != 0) access.fault("is misaligned");

  Hit& hit = hits[block.gpu().ordinal][(access.address >> 12) % hits_per_gpu];
  if (!access.is_inside(hit.begin, hit.size) || (writing && !hit.writable) ||
      hit.version != regions_version.load(std::memory_order_relaxed)) {
    if (access.is_inside(address_of(block.memory()), block_memory_bytes)) {
      return const_cast<void*>(address);
    }
    if (access.is_inside(address_of(block.parameter().data()), block.parameter().size())) {
      if (writing) access.fault("is in the kernel's parameter, which is constant");
      return const_cast<void*>(address);
    }
    hit = look_up(block.gpu(), access);
  }
  if (hit.lender != nullptr && !hit.lender->is_live()) {
    access.fault("goes through an IPC handle to memory that its owner has freed");
  }
  if (hit.is_host && block.counts) block.counts->touch_host();
  return hit.shadow + (access.address - hit.begin);
}

}  // namespace ringlet::stand_in
