#include "stand_in/regions.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <random>

#include "stand_in/work.hpp"

namespace ringlet::stand_in {
namespace {

struct Space {
  std::map<CUdeviceptr, std::shared_ptr<Region>> regions;
  std::uint64_t last_id = 0;
  std::size_t used[max_gpus] = {};
  // One for all allocations, which would otherwise use up descriptors. Offsets are never reused.
  std::shared_ptr<File> common_file;
  std::size_t common_end = 0;
  std::mt19937_64 ids{std::random_device()()};
};
Space& space() { return immortal<Space>(); }

std::shared_ptr<File> create_file() {
  return std::make_shared<File>(memfd_create("stand-in", MFD_CLOEXEC));
}

std::size_t extent_of(std::size_t size) { return page_bytes() + round_up(size, page_bytes()); }

}  // namespace

std::size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

File::File(int number, CUresult otherwise) : number_(number) { require(number >= 0, otherwise); }

File::~File() {
  if (number_ >= 0) close(number_);
}

Pages::Pages(std::size_t bytes, int protection, int flags, int file, std::size_t offset) {
  void* data = mmap(nullptr, bytes, protection, flags, file, static_cast<off_t>(offset));
  require(data != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  data_ = static_cast<std::byte*>(data);
  bytes_ = bytes;
}

Pages Pages::forbidden(std::size_t bytes) {
  return {bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0};
}

Pages Pages::anonymous(std::size_t bytes) {
  return {bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0};
}

Pages Pages::shared(const File& file, std::size_t offset, std::size_t bytes) {
  return {bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file.number(), offset};
}

Pages::~Pages() {
  if (data_ != nullptr) munmap(data_, bytes_);
}

Storage::Storage(const Gpu& gpu, std::size_t size, bool own_file)
    : label_{space().ids() | 1, size, gpu.ordinal}, counted_(true), in_common_file_(!own_file) {
  require(size <= gpu_bytes - used_bytes(gpu), CUDA_ERROR_OUT_OF_MEMORY);
  if (own_file) {
    file_ = create_file();
  } else {
    if (space().common_file == nullptr) space().common_file = create_file();
    file_ = space().common_file;
    offset_ = std::exchange(space().common_end, space().common_end + extent_of(size));
  }
  require(ftruncate(file_->number(), static_cast<off_t>(offset_ + extent_of(size))) == 0,
          CUDA_ERROR_OUT_OF_MEMORY);
  pages_ = Pages::shared(*file_, offset_, extent_of(size));
  shared_label() = label_;
  std::memset(data(), junk, size);
  space().used[gpu.ordinal] += size;
}

Storage::Storage(File file, std::size_t offset, CUresult otherwise)
    : file_(std::make_shared<File>(std::move(file))), offset_(offset) {
  struct stat status {};
  require(
      pread(file_->number(), &label_, sizeof label_, static_cast<off_t>(offset)) == sizeof label_ &&
          label_.is_live() && label_.gpu >= 0 && label_.gpu < settings().gpus &&
          label_.size <= gpu_bytes && fstat(file_->number(), &status) == 0 &&
          offset + extent_of(label_.size) <= static_cast<std::size_t>(status.st_size),
      otherwise);
  pages_ = Pages::shared(*file_, offset, extent_of(label_.size));
}

Storage::~Storage() {
  if (counted_) space().used[label_.gpu] -= label_.size;
  if (!in_common_file_) return;
  fallocate(file_->number(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(offset_), static_cast<off_t>(extent_of(label_.size)));
}

std::size_t used_bytes(const Gpu& gpu) { return space().used[gpu.ordinal]; }

const std::map<CUdeviceptr, std::shared_ptr<Region>>& regions() { return space().regions; }

Region& add_region(Region region) {
  region.id = ++space().last_id;
  auto& place = space().regions[region.begin];
  place = std::make_shared<Region>(std::move(region));
  return *place;
}

Region& add_region(Region::Kind kind, Gpu& gpu, std::shared_ptr<Storage> storage) {
  Region region{kind, &gpu};
  region.size = storage->label().size;
  // With a gap, so that an overrun does not land in the next region.
  region.addresses = Pages::forbidden(region.size + page_bytes());
  region.begin = address_of(region.addresses.data());
  region.shadow = storage->data();
  region.readers = region.writers.set(gpu.ordinal);
  region.storage = std::move(storage);
  return add_region(std::move(region));
}

std::vector<std::span<std::byte>>& freed_memory() {
  return immortal<std::vector<std::span<std::byte>>>();
}

void remove_region(const Region& region) {
  if (settings().weak_memory) freed_memory().emplace_back(region.shadow, region.size);
  if (region.kind == Region::Kind::ordinary) {
    __atomic_store_n(&region.storage->shared_label().id, 0, __ATOMIC_RELAXED);
  }
  ++regions_version;
  retire(std::move(space().regions.extract(region.begin).mapped()));
}

Region* region_at(CUdeviceptr address) {
  const auto after = regions().upper_bound(address);
  if (after == regions().begin()) return nullptr;
  Region* region = std::prev(after)->second.get();
  return region->holds(address, 1) ? region : nullptr;
}

Region* registration_at(CUdeviceptr host, std::size_t bytes) {
  for (const auto& [begin, region] : regions()) {
    const CUdeviceptr first = address_of(region->shadow);
    if (region->kind == Region::Kind::registered && host < first + region->size &&
        first < host + bytes) {
      return region.get();
    }
  }
  return nullptr;
}

Region& region_from(CUdeviceptr begin, Region::Kind kind) {
  Region* region = region_at(begin);
  require(region != nullptr && region->begin == begin && region->kind == kind && !region->doomed);
  return *region;
}

void forget_memory(const Gpu& gpu) {
  for (auto next = regions().begin(); next != regions().end();) {
    const Region& region = *(next++)->second;
    const bool in_context =
        region.kind != Region::Kind::mapped && region.kind != Region::Kind::pooled;
    if (region.gpu == &gpu && in_context) remove_region(region);
  }
}

}  // namespace ringlet::stand_in
