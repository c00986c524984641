// Owned memory mappings, and the nameless files that processes share them through.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/descriptor.hpp"

namespace ringlet::core {

inline constexpr std::size_t cache_line = 64;

constexpr std::size_t divide_up(std::size_t number, std::size_t unit) {
  return number / unit + (number % unit != 0 ? 1 : 0);
}
constexpr std::size_t round_up(std::size_t number, std::size_t unit) {
  return divide_up(number, unit) * unit;
}

std::size_t page_size();

// The size after a label such as "VmPin:" in a file of /proc that counts in KiB.
std::optional<std::uint64_t> read_memory_figure(const std::string& path, std::string_view label);

// Populates the range's pages now, which is quicker than a page fault for each. Does nothing before
// Linux 5.14.
void prefault(void* data, std::size_t bytes);

// Zeroed, and page-aligned. A page costs memory only once it is touched.
class Mapping {
 public:
  Mapping() = default;
  explicit Mapping(std::size_t bytes);
  Mapping(const Descriptor& file, std::uint64_t offset, std::size_t bytes);
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

// The file is sealed against shrinking, so a peer that has checked its size cannot get SIGBUS.
Descriptor create_shared_file(const char* name);
void grow_shared_file(const Descriptor& file, std::uint64_t bytes);
std::uint64_t file_size(const Descriptor& file);

}  // namespace ringlet::core
