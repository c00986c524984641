// Device memory, and the ways to share it. Each function needs the site's context to be current.
#pragma once

#include "base/device.hpp"
#include "cuda/driver.hpp"

namespace ringlet::core::cuda {

DeviceMemoryPtr allocate(const Site& site, std::size_t bytes, Sharing sharing);
DeviceMemoryPtr pin(const Site& site, std::byte* host, std::size_t bytes);
Export export_range(const std::byte* data, std::size_t bytes);
DeviceMemoryPtr import(const Site& site, const Export& exported);
void reach(const Site& site, const Site& owner, const std::byte* data, std::size_t bytes);

}  // namespace ringlet::core::cuda
