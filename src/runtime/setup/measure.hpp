// Times the links between a new communicator's hosts, so that its plans suit the network as it is.
#pragma once

#include "runtime/communicator.hpp"

namespace ringlet::core {

// Collective, before any call of the user's. It does nothing where no plan could change.
void measure_network(Communicator& communicator);

}  // namespace ringlet::core
