#include "runtime/gpu/device_plans.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "net/wire.hpp"
#include "runtime/gpu/straight.hpp"
#include "topology/gpu_layout.hpp"
#include "transports/cuda_ipc/handshake.hpp"

namespace ringlet::core {
namespace {

// Bounds the rings' memory where a rank talks to all others.
constexpr int most_wires_in_a_plan = 256;

}  // namespace

std::string DevicePlans::gpu_info() const {
  return Writer().put(device_.identity).put(probe_gpu(device_.identity.bus_id.data())).bytes();
}

std::vector<int> DevicePlans::agree(const std::vector<std::string>& gpu_infos, const Layout& layout,
                                    const Settings& settings, const LinkCost& network) {
  std::vector<GpuIdentity> gpus;
  std::vector<GpuSite> sites;
  std::map<std::array<char, 16>, std::vector<int>> ranks_on;
  for (const std::string& gpu_info : gpu_infos) {
    Reader reader(gpu_info);
    gpus.push_back(reader.get<GpuIdentity>());
    Reader::require(gpus.back().multiprocessors > 0);
    sites.push_back(reader.get<GpuSite>());
    ranks_on[gpus.back().uuid].push_back(static_cast<int>(gpus.size()) - 1);
  }
  int multiprocessors = std::numeric_limits<int>::max();
  for (const GpuIdentity& gpu : gpus) {
    multiprocessors =
        std::min<int>(multiprocessors, gpu.multiprocessors / ranks_on[gpu.uuid].size());
  }
  const int blocks = gpu_block_count(layout, settings, multiprocessors);
  Fabric fabric = gpu_fabric(layout, sites, settings, blocks, network);
  fabric.piece_bytes = piece_bytes_;
  chooser_.emplace(Planner(std::move(fabric), settings), rank_);
  blocks_ = blocks;
  multiprocessors_ = multiprocessors;
  ranks_ = static_cast<int>(gpu_infos.size());
  return ranks_on[device_.identity.uuid];
}

const DevicePlan* DevicePlans::find(const Call& call) {
  const auto look_in = [](const auto& plans, const auto& key) {
    const auto found = plans.find(key);
    return found != plans.end() && found->second.steps ? &found->second : nullptr;
  };
  if (call.is_point_to_point())
    return look_in(messages_, std::pair(call.signature.collective, call.peer));
  return chooser_ ? look_in(collectives_, &chooser_->find(call)) : nullptr;
}

const DevicePlan& DevicePlans::make(const Call& call) {
  if (const DevicePlan* known = find(call)) return *known;
  if (call.is_point_to_point()) {
    const bool sends = call.signature.collective == Collective::send;
    const bool to_self = call.peer == rank_;
    Lane lane;
    emit(lane, part(0), {sends || to_self ? own_input : peer(call.peer)},
         {sends && !to_self ? peer(call.peer) : own_output});
    return upload(messages_[{call.signature.collective, call.peer}], {{lane}});
  }
  const Plan& chosen = chooser_->find(call);
  DevicePlan& plan = collectives_[&chosen];
  plan.algorithm = chosen.algorithm;
  plan.most_blocks = blocks_;
  plan.multiprocessors = multiprocessors_;
  plan.form = form_of(*chosen.algorithm, even_form(call.signature.collective), ranks_);
  plan.work_item.lag = chosen.largest_lag;
  const int fan = chosen.algorithm->pairwise || call.is_narrow() ? ranks_ : 1;
  plan.work_item.groups =
      std::clamp<int>(most_wires_in_a_plan / fan, 1, blocks_ / chosen.schedule.lanes.size());
  return upload(plan, chosen.schedule);
}

const DevicePlan& DevicePlans::upload(DevicePlan& plan, Schedule schedule) {
  std::vector<Step> steps;
  for (const Lane& lane : schedule.lanes) {
    steps.insert(steps.end(), lane.begin(), lane.end());
    plan.work_item.lane_starts[++plan.work_item.lanes] = steps.size();
  }
  std::set<int> peers;
  for (const Step& step : steps) {
    plan.needs_scratch |=
        step.outputs[0].store == Store::scratch || step.outputs[0].store == Store::payload;
    step.for_each_peer([&](int peer) { peers.insert(peer); });
  }
  plan.peers.assign(peers.begin(), peers.end());
  plan.schedule = std::move(schedule);
  DeviceMemoryPtr memory = device_.allocate(steps.size() * sizeof(Step), Sharing::none);
  device_.write(memory->data, steps.data(), steps.size() * sizeof(Step));
  plan.work_item.steps = reinterpret_cast<const Step*>(memory->data);
  plan.steps = std::move(memory);
  return plan;
}

}  // namespace ringlet::core
