// What it means when a mesh channel ends without a neighbour's goodbye.
#pragma once

#include "control/context.hpp"

namespace ringlet::core {

// Finds out whether the peer has died, has lost its host or is only cut off, and notes the death.
Task<> report_loss(ControlContext& rank, int peer, std::string reason);

}  // namespace ringlet::core
