// Which calls the straight-line kernels take. They send the walker's frames, so this choice is each
// rank's own: it may depend on how the rank groups its calls, and on how its wires came out.
#pragma once

#include "runtime/gpu/device_plans.hpp"

namespace ringlet::core {

std::optional<Form> form_of(const Algorithm& algorithm, Collective collective, int ranks);

// The kernel that can stand in for that walker in a launch of this one work item, if any.
std::optional<Kernel> straight_kernel(Kernel walker, const WorkItem& work_item);

// Fills in `launch.straight`. False if the plan or the wires allow no straight-line kernel.
bool describe_straight(Launch& launch, const WorkItem& work_item, const DevicePlan& plan,
                       std::span<const Wire> wires, int rank);

}  // namespace ringlet::core
