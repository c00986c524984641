// From the offers in the ranks' peer info to the transports that a communicator uses.
#pragma once

#include "control/roster.hpp"

namespace ringlet::core {

// Those that this rank may try, best first.
std::vector<const Transport*> own_transports(const Roster& roster, const Settings& settings);

// Those that every rank has, and so the same on every rank: the cost model counts on no others.
// Throws, with a rank's reason, if that leaves two ranks with nothing between them.
std::vector<const Transport*> common_transports(const Roster& roster,
                                                std::vector<const Transport*> own);

}  // namespace ringlet::core
