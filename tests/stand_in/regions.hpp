// The process's GPU address space. The host cannot touch a region's addresses: its bytes lie in a
// shadow elsewhere. All here needs the driver's mutex.
#pragma once

#include <span>

#include "stand_in/driver.hpp"

namespace ringlet::stand_in {

inline constexpr std::size_t gpu_bytes = std::size_t{16} << 30;

inline CUdeviceptr address_of(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }
constexpr std::size_t round_up(std::size_t size, std::size_t unit) {
  return (size + unit - 1) / unit * unit;
}
std::size_t page_bytes();

class File {
 public:
  // Refuses the call if the number tells of a failure.
  explicit File(int number, CUresult otherwise = CUDA_ERROR_OUT_OF_MEMORY);
  File(File&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~File();
  int number() const { return number_; }

 private:
  int number_;
};

class Pages {
 public:
  Pages() = default;
  static Pages forbidden(std::size_t bytes);
  static Pages anonymous(std::size_t bytes);
  static Pages shared(const File& file, std::size_t offset, std::size_t bytes);
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Pages();
  std::byte* data() const { return data_; }

 private:
  Pages(std::size_t bytes, int protection, int flags, int file, std::size_t offset);

  std::byte* data_ = nullptr;
  std::size_t bytes_ = 0;
};

// The page before a GPU's memory in its file, which tells another process what follows.
struct Label {
  std::uint64_t id;  // random, and 0 once the owner has called cuMemFree
  std::uint64_t size;
  std::int64_t gpu;

  bool is_live() const { return __atomic_load_n(&id, __ATOMIC_RELAXED) != 0; }
};

// Physical memory: a part of a file, which begins with a label.
class Storage {
 public:
  // Full of junk. Unless it has a file to itself, it lies in one that the whole process shares.
  Storage(const Gpu& gpu, std::size_t size, bool own_file);
  // Maps what another has made, and refuses the call if that is not there.
  Storage(File file, std::size_t offset, CUresult otherwise);
  Storage(const Storage&) = delete;
  ~Storage();

  const Label& label() const { return label_; }
  Label& shared_label() const { return *reinterpret_cast<Label*>(pages_.data()); }
  std::byte* data() const { return pages_.data() + page_bytes(); }
  const File& file() const { return *file_; }
  std::size_t offset() const { return offset_; }

 private:
  std::shared_ptr<File> file_;
  std::size_t offset_ = 0;
  Label label_{};
  Pages pages_;
  bool counted_ = false;
  bool in_common_file_ = false;
};

// By this process.
std::size_t used_bytes(const Gpu& gpu);

struct Region {
  // From cuMemAlloc, cuMemAllocAsync, cuMemMap, cuIpcOpenMemHandle, cuMemHostAlloc and
  // cuMemHostRegister.
  enum class Kind { ordinary, pooled, mapped, opened, pinned, registered };

  Kind kind = Kind::ordinary;
  Gpu* gpu = nullptr;
  CUdeviceptr begin = 0;
  std::size_t size = 0;
  std::byte* shadow = nullptr;
  GpuSet readers;
  GpuSet writers;
  std::uint64_t id = 0;

  Pages addresses;
  std::shared_ptr<Storage> storage;

  bool ready = true;                        // pooled: its stream has come to the allocation
  bool doomed = false;                      // pooled: its release is queued
  CUmemGenericAllocationHandle handle = 0;  // mapped
  const Label* lender = nullptr;            // opened
  int openings = 0;                         // opened
  bool device_mapped = false;               // pinned, registered

  bool is_host() const { return kind == Kind::pinned || kind == Kind::registered; }
  bool holds(CUdeviceptr address, std::size_t bytes) const {
    return address - begin < size && bytes <= size - (address - begin);
  }
};

// Changes whenever a GPU loses access to something.
inline std::atomic<std::uint64_t> regions_version = 1;

// By device address.
const std::map<CUdeviceptr, std::shared_ptr<Region>>& regions();
Region& add_region(Region region);
// At fresh addresses, for that GPU alone.
Region& add_region(Region::Kind kind, Gpu& gpu, std::shared_ptr<Storage> storage);
void remove_region(const Region& region);
// Where the host found the removed regions. Only the weak-memory mode fills and empties it.
std::vector<std::span<std::byte>>& freed_memory();

// Null if there is none.
Region* region_at(CUdeviceptr address);
// The registered region whose host addresses overlap these.
Region* registration_at(CUdeviceptr host, std::size_t bytes = 1);
// Refuses the call unless such a region begins there.
Region& region_from(CUdeviceptr begin, Region::Kind kind);

}  // namespace ringlet::stand_in
