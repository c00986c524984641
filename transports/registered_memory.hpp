// A region of host or GPU memory that peers may reach where it lies, with the handle that each
// transport needs for that: a NIC's registration, say, or the addresses at which peers' GPUs see
// it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>

namespace ringlet::core {

class Device;

class RegisteredMemory {
 public:
  explicit RegisteredMemory(std::span<std::byte> range, Device* device = nullptr)
      : range(range), device(device) {}

  const std::span<std::byte> range;
  Device* const device;  // null for host memory

  bool holds(std::span<const std::byte> part) const {
    const auto offset = reinterpret_cast<std::uintptr_t>(part.data()) -
                        reinterpret_cast<std::uintptr_t>(range.data());
    return offset < range.size() && part.size() <= range.size() - offset;
  }

  // From any thread. The first call for a transport keeps the shared_ptr that `make` gives, even a
  // null one, for as long as the region lasts.
  template <typename Make>
  auto* handle(const void* transport, Make make) {
    const std::lock_guard lock(mutex_);
    auto known = handles_.find(transport);
    if (known == handles_.end()) known = handles_.emplace(transport, make()).first;
    return static_cast<decltype(make().get())>(known->second.get());
  }

 private:
  std::mutex mutex_;
  std::map<const void*, std::shared_ptr<void>> handles_;
};

}  // namespace ringlet::core
