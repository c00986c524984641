// Numbers a rank's collective calls, keeps the last of them, and knows whom the rank waits for. Any
// thread may read it, and recording a call takes no lock.
//
// Calls on the host and on a GPU share one series of numbers, in the order in which they were made.
// A GPU call is launched at once, while earlier calls on the host may still be queued. So each side
// counts its own calls, and adds how many the other had been given by then.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "base/signature.hpp"

namespace ringlet::core {

// The parts of a rank that may each be waiting for a peer.
enum class Waiter { engine, first_use, kernel };

class CallSequence {
 public:
  static constexpr int nobody = -1;

  struct Record {
    Signature signature;
    std::string text;
  };

  struct LongWait {
    std::string call;
    int peer;
    double seconds;
    bool is_message = false;
  };

  // Counts a call on the host when it is made, and gives what record_host_call will need. The
  // driver has a counter of its own; other callers must hold a common lock.
  std::uint32_t admit_host_call(bool by_driver) {
    increment(by_driver ? admitted_by_driver_ : admitted_by_others_);
    return gpu_.count.load(std::memory_order_relaxed);
  }
  // These two give the call's number. For each, one thread at a time may call.
  std::uint32_t record_host_call(const Signature& signature, std::string_view label,
                                 std::uint32_t gpu_calls_before) {
    return record(host_, signature, label, gpu_calls_before);
  }
  std::uint32_t record_gpu_call(const Signature& signature, std::string_view label) {
    return record(gpu_, signature, label, admitted_by_driver_ + admitted_by_others_);
  }
  // 0 before the first.
  std::uint32_t latest() const;
  // Nothing if the call has not been made, or was too long ago.
  std::optional<Record> find(std::uint32_t call) const;
  std::optional<Signature> signature_of(std::uint32_t call) const;
  // Oldest first.
  std::vector<Signature> recent() const;
  // Such as "#4 barrier(); #5 ...": the last few up to that call, or the latest for 0.
  std::string describe_last(std::uint32_t call) const;
  // A recent label with that hash, or "".
  std::string label_with(std::uint32_t hash) const;

  // Of the latest collective call.
  const char* algorithm() const { return algorithm_.load(std::memory_order_relaxed); }
  void note_algorithm(const char* name) { algorithm_.store(name, std::memory_order_relaxed); }

  // It releases, to `awaited`, the failure that ended a wait.
  void set_awaited(Waiter waiter, int peer) {
    awaited_[static_cast<int>(waiter)].store(peer, std::memory_order_release);
  }
  int awaited() const;

  // A stalled peer has asked about this call. 0 is no call.
  void note_asked(std::uint32_t call) const {
    if (call != 0 && is_future(call)) asked_ = call;
  }
  bool is_awaited() const { return asked_ != 0 && is_future(asked_); }

  // For `ringlet status`: calls that have kept the rank waiting for a while, each under a key.
  void note_wait(const void* key, std::string call, int peer, Deadline since, bool is_message);
  void end_wait(const void* key);
  // A message only if there is no collective, since it may be pending while the rank goes on.
  // Among those, one for `likely_peer` comes first.
  std::optional<LongWait> longest_wait(int likely_peer) const;

 private:
  // A rank's host may be about this many launches ahead of its GPU.
  static constexpr std::uint32_t capacity = 1024;
  using Words = std::array<std::uint64_t, 3>;

  // One side's calls, each at its number modulo the capacity.
  struct History {
    std::atomic<std::uint32_t> count{0};
    std::atomic<std::uint32_t> latest{0};
    std::array<std::array<std::atomic<std::uint64_t>, 3>, capacity> signatures{};

    std::optional<Signature> find(std::uint32_t call) const;
  };

  // For a counter that has one writer at a time, and so needs no locked instruction.
  static std::uint32_t increment(std::atomic<std::uint32_t>& counter) {
    const std::uint32_t count = counter.load(std::memory_order_relaxed) + 1;
    counter.store(count, std::memory_order_relaxed);
    return count;
  }

  std::uint32_t record(History& history, const Signature& signature, std::string_view label,
                       std::uint32_t others) {
    static_assert(std::endian::native == std::endian::little && offsetof(Signature, call) == 8);
    const std::uint32_t call = increment(history.count) + others;
    if (!label.empty()) record_label(call, label);
    // The word with the number is cleared first and set last, and every store releases those before
    // it. So a reader that finds the same number before and after its reading has one call's words.
    const auto [first, second, third] = std::bit_cast<Words>(signature);
    auto& words = history.signatures[call % capacity];
    words[1].store(0, std::memory_order_release);
    words[0].store(first, std::memory_order_release);
    words[2].store(third, std::memory_order_release);
    words[1].store((second >> 32 << 32) | call, std::memory_order_release);
    history.latest.store(call, std::memory_order_release);
    return call;
  }
  void record_label(std::uint32_t call, std::string_view label);
  bool is_future(std::uint32_t call) const {
    return static_cast<std::int32_t>(call - latest()) > 0;
  }

  std::atomic<const char*> algorithm_{""};
  std::atomic<std::uint32_t> admitted_by_driver_{0};
  std::atomic<std::uint32_t> admitted_by_others_{0};
  History host_;
  History gpu_;
  mutable std::atomic<std::uint32_t> asked_{0};
  std::atomic<int> awaited_[3] = {nobody, nobody, nobody};
  mutable std::mutex label_mutex_;  // taken only for a call that has a label, or has waited long
  std::array<std::string, capacity> labels_;
  std::map<const void*, std::tuple<bool, Deadline, std::string, int>> waits_;
};

}  // namespace ringlet::core
