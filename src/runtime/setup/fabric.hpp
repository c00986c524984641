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

// What TCP can carry between the hosts, if all their NICs report a speed.
std::optional<double> bandwidth_of_nics(const Roster& roster);

// What the measurement of a job's network has shown.
struct NetworkFinding {
  double bandwidth = 0;         // for plans to count on
  std::vector<int> host_order;  // for rings; empty if it is as it was
};

// `speeds` is a square of `rows`, in bytes a second from each host to each other. Only large
// differences count, so that noise seldom changes a plan from run to run.
NetworkFinding interpret_speeds(std::span<const std::uint64_t> speeds, int rows, double expected);

}  // namespace ringlet::core
