// Lets in those who prove the job's secret. Strangers, however many and however silent, hold only a
// bounded number of descriptors, and only for a while.
#pragma once

#include "net/connection.hpp"

namespace ringlet::core {

// Spawns `admit` for each caller that has proved itself. Ends only by throwing. `other_protocol`,
// if given, is told when a caller is turned away for its version, which anyone can claim.
Task<> accept_connections(Reactor& reactor, const Descriptor& listener, Identity identity,
                          std::function<Task<>(Connection)> admit, bool* other_protocol = nullptr);

}  // namespace ringlet::core
