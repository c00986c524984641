// From the roster to the cost model's picture of the job.
#pragma once

#include "control/roster.hpp"
#include "runtime/setup/tuning.hpp"
#include "schedule/planner.hpp"
#include "transports/transport.hpp"

namespace ringlet::core {

Layout layout_of(const Roster& roster);

// Refuses transports that cannot join all of the job's hosts.
Fabric fabric_of(const Layout& layout, const std::vector<const Transport*>& transports,
                 const Settings& settings, const std::optional<Tuning>& tuning);

}  // namespace ringlet::core
