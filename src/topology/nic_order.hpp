// The answer of topology/nic_choice.hpp, for those who need no more of the topology.
#pragma once

#include <vector>

namespace ringlet::core {

// A host's NICs, in the order in which one link should try them.
struct NicOrder {
  std::vector<int> indices;       // of the candidates
  int own = 0;                    // how many of them, from the first, are this rank's to use
  std::vector<bool> reaches_gpu;  // by candidate: false if the way leads beyond a PCIe switch
};

}  // namespace ringlet::core
