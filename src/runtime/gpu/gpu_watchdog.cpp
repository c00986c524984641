#include "runtime/gpu/gpu_watchdog.hpp"

#include <set>

#include "runtime/common/mismatch.hpp"

namespace ringlet::core {
namespace {

constexpr double tick_seconds = 0.02;
constexpr double check_seconds = 0.3;

template <typename T>
T acquire(T& word) {
  return std::atomic_ref(word).load(std::memory_order_acquire);
}

}  // namespace

GpuWatchdog::GpuWatchdog(const Services& services, PinnedPool& pinned_pool)
    : services_(services),
      memory_(pinned_pool.take_buffer(sizeof(DeviceStatus))),
      status_(*reinterpret_cast<DeviceStatus*>(memory_->host)) {
  services.errors.set_alarm([this] { std::atomic_ref(status_.abort).store(1); });
  services.watchdog.repeat(tick_seconds, [this] { check_blocks(); });
}

bool GpuWatchdog::report_fault() {
  const auto kind = static_cast<FaultKind>(acquire(status_.fault));
  if (kind == FaultKind::none) return false;
  try {
    if (!reported_.exchange(true)) report(kind);
  } catch (...) {
    services_.errors.fail_here(current_error());
  }
  return !services_.errors.failed();
}

// Every branch fails the communicator, either here or later on the control thread.
void GpuWatchdog::report(FaultKind kind) {
  const Signature& mine = status_.expected.signature;
  const std::string label = services_.calls.label_with(mine.label);
  const int peer = status_.fault_peer;
  // The peer took back its memory because it failed, and its own error will arrive.
  if (kind == FaultKind::withdrawn)
    return services_.watchdog.lose({describe(mine, label), 0, peer});
  const std::string their_label = services_.calls.label_with(status_.got.signature.label);
  const Mismatch mismatch{services_.roster.rank, mine,  peer,
                          status_.got.signature, label, their_label};
  if (mine.collective != Collective::recv) {
    const Error plain = collective_mismatch(mismatch, std::nullopt);
    const Error error = plain.reworded(fmt::format("GPU {}", plain.what()));
    // Only the peer can spell its label.
    if (status_.got.signature.label != 0 && their_label.empty())
      return services_.watchdog.dispute(peer, error);
    return services_.errors.fail(error);
  }
  const Error error = message_mismatch(mismatch, static_cast<std::int64_t>(status_.got.word));
  const bool tags_agree =
      status_.expected.word == status_.got.word || status_.expected.word == any_tag;
  services_.errors.fail(error.reworded(
      tags_agree ? error.what()
                 : fmt::format("{} with tag {}; on a GPU, messages are taken in order",
                               error.what(), status_.expected.word)));
}

void GpuWatchdog::check_blocks() {
  report_fault();
  const Deadline now = Clock::now();
  std::set<int> awaited;
  for (int block = 0; block < max_blocks; ++block) {
    const int peer = static_cast<int>(acquire(status_.stalls[block].peer)) - 1;
    if (peer == CallSequence::nobody) {
      forget(block);
    } else if (awaited.insert(peer).second) {  // one block speaks for all that wait for a peer
      tend(block, peer, now);
    }
  }
  services_.calls.set_awaited(Waiter::kernel,
                              awaited.empty() ? CallSequence::nobody : *awaited.begin());
}

void GpuWatchdog::forget(int block) {
  const auto known = stalled_.extract(block);
  if (known) services_.watchdog.forget(known.mapped().operation);
}

void GpuWatchdog::tend(int block, int peer, Deadline now) {
  DeviceStatus::Stall& stall = status_.stalls[block];
  const std::uint32_t ended = acquire(stall.ended);
  if (stalled_.contains(block) && stalled_[block].ended != ended) forget(block);
  Stalled& known = stalled_[block];
  Operation& operation = known.operation;
  if (known.next_check == never) {
    const std::array words{acquire(stall.signature[0]), acquire(stall.signature[1]),
                           acquire(stall.signature[2])};
    operation.call.signature = std::bit_cast<Signature>(words);
    operation.call.tag = static_cast<std::int64_t>(acquire(stall.word));
    operation.call.timeout = std::bit_cast<double>(acquire(stall.timeout));
    operation.call.label = operation.label_copy =
        services_.calls.label_with(operation.call.signature.label);
    known.ended = ended;
    known.next_check = after(check_seconds, now);
    // The block may have moved on while this read, so that the words mix two stalls. Nothing is
    // done with them until the next tick has found `ended` unchanged.
    return;
  }
  services_.watchdog.tend(operation, peer, now);
  if (now < known.next_check) return;
  known.next_check = after(check_seconds, now);
  services_.watchdog.lose_if_gone(operation, peer, liveness(block, peer, ended));
}

// A kernel whose process has lost its turn on the GPU still shows its last stall, although what it
// waited for may have come.
std::function<bool()> GpuWatchdog::liveness(int block, int peer, std::uint32_t ended) const {
  DeviceStatus::Stall& stall = status_.stalls[block];
  return [&stall, peer, ended, spins = acquire(stall.spins)]() mutable {
    const std::uint32_t before = std::exchange(spins, acquire(stall.spins));
    return acquire(stall.ended) == ended && spins != before &&
           static_cast<int>(acquire(stall.peer)) == peer + 1;
  };
}

}  // namespace ringlet::core
