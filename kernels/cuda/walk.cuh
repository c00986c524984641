// The kernels. Each block walks its work items of the launch's batch, and in each the steps of one
// lane. Include a set of primitives first.
#pragma once

#include "kernels/cuda/move.cuh"

namespace ringlet::core::gpu {

struct BufferInBatch {
  const DeviceBuffer& buffer;
  const std::byte* batch;

  RINGLET_DEVICE Block block(int rank) const {
    if (buffer.uneven != 0)
      return load(reinterpret_cast<const Block*>(batch + buffer.uneven) + rank);
    return {buffer.per_rank ? rank * buffer.count : 0, buffer.count};
  }
};

template <Kernel kernel>
class Walker {
 public:
  RINGLET_DEVICE explicit Walker(const Launch& launch) : launch_(launch) {}

  RINGLET_DEVICE void run() {
    for (std::uint32_t i = thread_index(); i < max_loans; i += thread_count())
      shared().loans[i].mine = nullptr;
    bool failed = false;
    if (thread_index() == thread_count() - 1) {
      shared().stalled = 0;
      shared().first_call = load(&launch_.state->calls);
      failed = load_relaxed(&launch_.state->failed) != 0;
    }
    const bool collective = block_index() < launch_.collective_blocks;
    const std::uint32_t run = block_index() - launch_.collective_blocks;
    const std::uint32_t end = collective ? launch_.collectives : launch_.message_starts[run + 1];
    for (std::uint32_t index = collective ? 0 : launch_.message_starts[run]; index < end; ++index) {
      fetch(&shared().work_item, batch() + index * sizeof(WorkItem), sizeof(WorkItem));
      if (barrier_any(failed) || !run_work_item(collective ? block_index() : 0)) return give_up();
    }
    finish();
  }

 private:
  RINGLET_DEVICE const std::byte* batch() const {
    return launch_.batch != nullptr ? launch_.batch : launch_.small_batch;
  }

  // Ends with a barrier, after which nothing of the work item is read.
  RINGLET_DEVICE bool run_work_item(std::uint32_t position) {
    if (shared().work_item.waits_for_earlier && !meet_other_blocks()) return false;
    if (position < shared().work_item.blocks && !run_lane(position)) return false;
    bool fine = true;
    for (std::uint32_t i = thread_index(); fine && i < max_loans; i += thread_count()) {
      if (shared().loans[i].mine != nullptr) fine = collect(launch_, shared().loans[i], true);
    }
    if (barrier_any(!fine)) return false;
    end_stall(launch_);
    return true;
  }

  RINGLET_DEVICE bool meet_other_blocks() {
    const std::uint32_t all = ++meetings_ * launch_.collective_blocks;
    bool fine = true;
    if (thread_index() == 0) {
      increment(&launch_.state->arrivals);
      fine = spin_until(launch_, nobody,
                        [&] { return load_acquire(&launch_.state->arrivals) >= all; });
    }
    return !barrier_any(!fine);
  }

  RINGLET_DEVICE bool run_lane(std::uint32_t position) {
    const WorkItem& work_item = shared().work_item;
    const std::uint32_t lane = position % work_item.lanes;
    const std::uint32_t group = work_item.first_group + position / work_item.lanes;
    const std::uint32_t steps = work_item.lane_starts[lane + 1] - work_item.lane_starts[lane];
    const std::size_t end = work_item.cut.pieces + std::size_t{work_item.lag} * work_item.groups;
    for (std::size_t front = group; front < end; front += work_item.groups) {
      for (std::uint32_t index = 0; index < steps; ++index) {
        if (index % cached_steps == 0 && (front == group || steps > cached_steps)) {
          // Steps that were skipped passed no barrier.
          if (index > 0 || front > group) barrier();
          const std::uint32_t count = steps - index < cached_steps ? steps - index : cached_steps;
          fetch(shared().steps, work_item.steps + work_item.lane_starts[lane] + index,
                count * sizeof(Step));
          barrier();
        }
        const Step& step = shared().steps[index % cached_steps];
        // It wraps around while the lag has yet to pass.
        const std::size_t piece = front - std::size_t{step.lag} * work_item.groups;
        if (piece >= work_item.cut.pieces) continue;
        const Stretch stretch =
            work_item.cut.locate(step, piece, BufferInBatch{work_item.input, batch()},
                                 BufferInBatch{work_item.output, batch()});
        if (stretch.exists &&
            !Move<kernel>(launch_, step, work_item.first_channel + position, stretch).run(turns_++))
          return false;
      }
    }
    return true;
  }

  // Each block read `calls` before it counts itself here, so the last may change it.
  RINGLET_DEVICE void finish() const {
    if (thread_index() != 0) return;
    DeviceState* state = launch_.state;
    if (block_count() > 1 && increment(&state->finished) + 1 < block_count()) return;
    store(&state->calls, shared().first_call + launch_.collectives);
    store(&state->arrivals, 0);
    store(&state->finished, 0);
  }

  RINGLET_DEVICE void give_up() const {
    if (thread_index() == 0) store_relaxed(&launch_.state->failed, 1U);
    for (std::uint32_t i = thread_index(); i < max_loans; i += thread_count()) {
      if (shared().loans[i].mine == nullptr) continue;
      store_relaxed(&shared().loans[i].theirs->abandoned, 1U);
      fence();
    }
  }

  const Launch& launch_;
  std::uint32_t turns_ = 0;
  std::uint32_t meetings_ = 0;
};

RINGLET_KERNEL(ringlet_sum_float32) { Walker<Kernel::sum_float32>(launch).run(); }
RINGLET_KERNEL(ringlet_sum_float16) { Walker<Kernel::sum_float16>(launch).run(); }
RINGLET_KERNEL(ringlet_sum_bfloat16) { Walker<Kernel::sum_bfloat16>(launch).run(); }
RINGLET_KERNEL(ringlet_any) { Walker<Kernel::any>(launch).run(); }

}  // namespace ringlet::core::gpu
