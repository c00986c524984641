// GPUDirect: a GPU's memory, registered with a NIC. A driver may accept the registration where the
// PCIe tree or the IOMMU then loses the data, so it counts only once a pattern has crossed both
// ways.
#pragma once

#include "transports/verbs/ports.hpp"

namespace ringlet::core::verbs {

// Tries a dma-buf, then a peer-memory driver, and throws with their reasons if neither works. It
// may block for seconds, and overwrites the memory, which must be whole pages.
Keys gpu_keys(RegisteredMemory& memory, const Port& port, const Gid& gid,
              const RdmaSettings& settings);

}  // namespace ringlet::core::verbs
