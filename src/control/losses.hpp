// Decides who is lost, when a mesh channel ends without a goodbye or a peer cannot be dialed.
#pragma once

#include "control/context.hpp"

namespace ringlet::core {

// Finds out whether the peer has died, has lost its host or is only cut off, and notes the death.
Task<> report_loss(ControlContext& rank, int peer, std::string reason);
// For a stream that has ended other than by the peer's leaving.
void report_end(ControlContext& rank, int peer, const Stream::End& end);
// Fails the communicator. If the peer's whole host is silent, the error lists all its ranks.
Task<> report_unreachable(ControlContext& rank, int peer, std::string reasons);

}  // namespace ringlet::core
