#include "runtime/common/plans.hpp"

namespace ringlet::core {

Plan& Plans::find(const Call& call) {
  const int root = is_rooted(call.runs_as()) ? call.signature.root : 0;
  const Algorithm* algorithm =
      call.is_narrow() ? &narrow_algorithm : &planner_.choose(call.runs_as(), call.planned_bytes);
  Recent& recent = recent_[static_cast<int>(call.runs_as())];
  if (recent.plan != nullptr && recent.plan->algorithm == algorithm && recent.root == root)
    return *recent.plan;
  const Collective collective = scheduled_as(call.runs_as());
  Plan& plan = built_[{algorithm, collective, root}];
  if (plan.algorithm == nullptr) {
    plan.schedule = algorithm->build(planner_.fabric().shape(collective, rank_, root));
    for (const Lane& lane : plan.schedule.lanes) {
      for (const Step& step : lane) plan.largest_lag = std::max<int>(plan.largest_lag, step.lag);
    }
    // While one copy waits for a frame to cross the network, the other keeps the link busy.
    if (planner_.fabric().hosts() > 1)
      plan.copies = max_lanes / static_cast<int>(plan.schedule.lanes.size());
    plan.algorithm = algorithm;
  }
  recent = {&plan, root};
  return plan;
}

}  // namespace ringlet::core
