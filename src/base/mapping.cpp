#include "base/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace ringlet::core {
namespace {

std::byte* map(std::size_t bytes, int flags, int file, std::uint64_t offset) {
  void* data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file, static_cast<off_t>(offset));
  if (data == MAP_FAILED) {
    const int reason = errno;
    fail_system("map " + format_bytes(bytes), reason);
  }
  return static_cast<std::byte*>(data);
}

}  // namespace

std::size_t page_size() {
  static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

std::optional<std::uint64_t> read_memory_figure(const std::string& path, std::string_view label) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (std::int64_t kibibytes = 0; word == label && file >> kibibytes)
      return std::clamp<std::int64_t>(kibibytes, 0, INT64_MAX / 1024) * 1024;
  }
  return std::nullopt;
}

void prefault(void* data, std::size_t bytes) {
  constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, which older headers lack
  const std::size_t into_page = reinterpret_cast<std::uintptr_t>(data) % page_size();
  madvise(static_cast<std::byte*>(data) - into_page, into_page + bytes, populate_write);
}

Mapping::Mapping(std::size_t bytes)
    : data_(map(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)), size_(bytes) {}

Mapping::Mapping(const Descriptor& file, std::uint64_t offset, std::size_t bytes)
    : data_(map(bytes, MAP_SHARED, file.get(), offset)), size_(bytes) {}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

Descriptor create_shared_file(const char* name) {
  Descriptor file = Descriptor::checked(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING),
                                        "create shared memory");
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) < 0) fail_system("seal shared memory");
  return file;
}

void grow_shared_file(const Descriptor& file, std::uint64_t bytes) {
  // Past this limit the kernel would kill the process with SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    fail(RINGLET_ERROR_SYSTEM,
         "shared memory needs a file of {}, but the limit is {} (raise it with `ulimit -f`)",
         format_bytes(bytes), format_bytes(limit.rlim_cur));
  }
  if (ftruncate(file.get(), static_cast<off_t>(bytes)) < 0) fail_system("grow shared memory");
}

std::uint64_t file_size(const Descriptor& file) {
  struct stat status {};
  if (fstat(file.get(), &status) < 0) fail_system("read the size of shared memory");
  return status.st_size;
}

}  // namespace ringlet::core
