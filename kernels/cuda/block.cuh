// What a block's threads share, and how they wait: every spin also polls the abort word, and tells
// the host whom it waits for. The host keeps the time.
#pragma once

#include "kernels/cuda/reduce.cuh"

namespace ringlet::core::gpu {

inline constexpr std::uint32_t cached_steps = 32;
inline constexpr std::uint32_t max_loans = 32;
inline constexpr std::uint32_t spins_per_abort_check = 64;
inline constexpr std::uint32_t spins_per_report = 256;
inline constexpr int nobody = -1;

// The frame that a step takes from a wire or puts on it.
struct Passage {
  Wire* wire;
  Ring* mine;
  Ring* theirs;
  std::byte* slots;
  std::uint32_t number;
  bool is_flagged;
  union {
    SlotHeader header;
    std::uint32_t words[header_words];
  };
};

// Memory of the caller's that a peer may still be reading.
struct Loan {
  Ring* mine;  // null if there is no loan
  Ring* theirs;
  const std::byte* begin;
  const std::byte* end;
  std::uint32_t number;
  int peer;
};

struct BlockMemory {
  WorkItem work_item;
  Step steps[cached_steps];
  Passage sources[max_ports];
  Passage sinks[max_ports];
  Reduction work;
  Loan loans[max_loans];
  std::uint32_t first_call;  // the number before the launch's first collective
  std::uint32_t stalled;
  // Flagged payloads pass through here, so that one loop reduces from and to every kind of port.
  Pack arriving[max_ports][flagged_bytes / pack_bytes];
  Pack leaving[flagged_bytes / pack_bytes];
};
static_assert(sizeof(BlockMemory) <= 48 << 10, "the limit on static shared memory");

RINGLET_DEVICE BlockMemory& shared() { return block_memory<BlockMemory>(); }

// For sizes and addresses that are multiples of four.
RINGLET_DEVICE void fetch(void* to, const void* from, std::uint32_t bytes) {
  for (std::uint32_t at = 4 * thread_index(); at < bytes; at += 4 * thread_count()) {
    const std::uint32_t word = load(reinterpret_cast<const std::uint32_t*>(byte_at(from, at)));
    memcpy(byte_at(to, at), &word, sizeof word);
  }
}

RINGLET_DEVICE Signature numbered_signature() {
  Signature signature = shared().work_item.signature;
  if (signature.call != 0) signature.call += shared().first_call;
  return signature;
}

// Whether to go on spinning. Several threads may report at once, and any one's report is true.
RINGLET_OUT_OF_LINE bool keep_waiting(DeviceStatus* status, int peer, std::uint32_t spins) {
  if (spins % spins_per_report == 0 && peer != nobody) {
    DeviceStatus::Stall* stall = &status->stalls[block_index()];
    struct Words {
      std::uint64_t at[3];
    };
    const auto signature = same_bits<Words>(numbered_signature());
    for (int i = 0; i < 3; ++i) store_relaxed(&stall->signature[i], signature.at[i]);
    store_relaxed(&stall->word, shared().work_item.word);
    store_relaxed(&stall->timeout, same_bits<std::uint64_t>(shared().work_item.timeout));
    store_relaxed(&stall->spins, spins);
    store_release(&stall->peer, static_cast<std::uint32_t>(peer + 1));
    store_relaxed(&shared().stalled, 1U);
  }
  return load_relaxed(&status->abort) == 0;
}

// False if the communicator failed first.
template <typename Condition>
RINGLET_DEVICE bool spin_until(const Launch& launch, int peer, Condition condition) {
  for (std::uint32_t spins = 1; !condition(); ++spins) {
    if (spins % spins_per_abort_check == 0 && !keep_waiting(launch.status, peer, spins))
      return false;
    pause(spins);
  }
  return true;
}

// Between two barriers that no thread spins between.
RINGLET_DEVICE void end_stall(const Launch& launch) {
  if (thread_index() != 0 || shared().stalled == 0) return;
  shared().stalled = 0;
  DeviceStatus::Stall* stall = &launch.status->stalls[block_index()];
  store_relaxed(&stall->peer, 0U);
  store_release(&stall->ended, load_relaxed(&stall->ended) + 1);
}

// Only the first fault is written, but each one stops every block.
RINGLET_OUT_OF_LINE void report_fault(DeviceState* state, DeviceStatus* status, FaultKind kind,
                                      int peer, std::uint64_t count, std::uint32_t bytes,
                                      const SlotHeader& got) {
  if (increment(&state->faults) == 0) {
    SlotHeader expected{numbered_signature(), shared().work_item.word, 0, bytes};
    expected.signature.count = count;
    store(&status->fault_peer, peer);
    store(&status->expected, expected);
    store(&status->got, got);
    store_release(&status->fault, static_cast<std::uint32_t>(kind));
  }
  store_relaxed(&status->abort, 1U);
}

// Frees the loan if it has come back, and waits for that if it must.
RINGLET_DEVICE bool collect(const Launch& launch, Loan& loan, bool must) {
  const auto returned = [&] { return reached(load_acquire(&loan.mine->released), loan.number); };
  if (must && !spin_until(launch, loan.peer, returned)) return false;
  if (must || returned()) loan.mine = nullptr;
  return true;
}

}  // namespace ringlet::core::gpu
