// GPUDirect: a GPU's memory, registered with a NIC. A driver may accept the registration where the
// PCIe tree or the IOMMU then loses the data, so it counts only once a pattern has crossed both
// ways.
#pragma once

#include "transports/far_memory.hpp"
#include "transports/verbs/ports.hpp"

namespace ringlet::core::verbs {

class FarRegistration {
 public:
  // Tries a dma-buf, then a peer-memory driver, and throws with their reasons if neither works. It
  // may block for seconds, and overwrites the memory.
  void open(FarMemory& memory, const Port& port, const Gid& gid);

  explicit operator bool() const { return registration_ != nullptr; }
  Keys keys() const { return {registration_->lkey, registration_->rkey}; }
  bool holds(std::span<const std::byte> part) const {
    const auto offset = reinterpret_cast<std::uintptr_t>(part.data()) -
                        reinterpret_cast<std::uintptr_t>(range_.data());
    return offset < range_.size() && part.size() <= range_.size() - offset;
  }

 private:
  Registration registration_;
  std::span<std::byte> range_;
};

}  // namespace ringlet::core::verbs
