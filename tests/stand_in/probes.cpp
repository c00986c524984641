#include "stand_in/probes.hpp"

#include "base/launch.hpp"
#include "stand_in/primitives.hpp"

// The primitives come first.
#include "kernels/cuda/wait.cuh"

namespace ringlet::core::gpu {
namespace {

using stand_in::Probe;

struct alignas(16) Sixteen {
  std::uint32_t words[4];
};
struct Board {
  std::uint32_t words[1024];
};

std::uint32_t* words(std::uintptr_t address) { return reinterpret_cast<std::uint32_t*>(address); }

void await(const std::uint32_t* word, std::uint32_t value) {
  for (std::uint32_t spins = 1; load_acquire(word) != value; ++spins) pause(spins);
}

}  // namespace

// For the PTX in bench/gpu/timing.cpp.
STAND_IN_KERNEL(bench_empty, std::uint32_t, /*unused*/) {}

STAND_IN_KERNEL(probe_copy_sixteen, Probe, probe) {
  store(reinterpret_cast<Sixteen*>(probe.to), load(reinterpret_cast<const Sixteen*>(probe.from)));
}

STAND_IN_KERNEL(probe_signal, Probe, probe) { store_release(words(probe.to), load(&probe.value)); }

STAND_IN_KERNEL(probe_await, Probe, probe) { await(words(probe.from), probe.value); }

STAND_IN_KERNEL(probe_count, Probe, probe) { increment(words(probe.to)); }

// Each block counts itself in `to`, and stays until `from` holds the value.
STAND_IN_KERNEL(probe_stay, Probe, probe) {
  if (thread_index() == 0) increment(words(probe.to));
  await(words(probe.from), probe.value);
}

// `from` is a counter, and `to` gets the threads in the order in which they ran.
STAND_IN_KERNEL(probe_order, Probe, probe) {
  store(words(probe.to) + increment(words(probe.from)),
        block_index() * thread_count() + thread_index());
}

STAND_IN_KERNEL(probe_block_memory, Probe, probe) {
  store(words(probe.to), load(&block_memory<Board>().words[0]));
}

// Each thread reports its neighbour's index. `from` gets the line of the barrier.
STAND_IN_KERNEL(probe_rotate, Probe, probe) {
  block_memory<Board>().words[thread_index()] = thread_index();
  store(words(probe.from), __LINE__ + 1);
  barrier();
  store(words(probe.to) + thread_index(),
        block_memory<Board>().words[(thread_index() + 1) % thread_count()]);
}

// `to` counts the threads that learn of thread `value`'s vote, in the first of two ballots only.
STAND_IN_KERNEL(probe_vote, Probe, probe) {
  const bool first = barrier_any(thread_index() == probe.value);
  const bool second = barrier_any(false);
  if (first && !second) increment(words(probe.to));
}

// Block 0 reports a stall and a fault with the value in them. Block 1 reads them as the host does,
// and puts what it finds in `to`. `from` has room for a DeviceStatus and a DeviceState.
STAND_IN_KERNEL(probe_report, Probe, probe) {
  Launch launch{};
  launch.status = reinterpret_cast<DeviceStatus*>(probe.from);
  launch.state = reinterpret_cast<DeviceState*>(launch.status + 1);
  if (block_index() == 0) {
    WorkItem work_item{};
    work_item.word = probe.value;
    report_stall(launch.status, &work_item, 0, 0, 1);
    const Waiter waiter(launch, work_item);
    waiter.report_fault(FaultKind::mismatch, 0, waiter.header(0, 0), waiter.header(0, 0));
    return;
  }
  await(&launch.status->stalls[0].peer, 1);
  store(words(probe.to), load_relaxed(&launch.status->stalls[0].word));
  await(&launch.status->fault, static_cast<std::uint32_t>(FaultKind::mismatch));
  store(words(probe.to) + 1, load(&launch.status->got.word));
}

STAND_IN_KERNEL(probe_diverge, Probe, probe) {
  if (thread_index() == probe.value) barrier();
  if (thread_index() != probe.value) barrier();
}

STAND_IN_KERNEL(probe_desert, Probe, probe) {
  if (thread_index() != probe.value) barrier();
}

}  // namespace ringlet::core::gpu
