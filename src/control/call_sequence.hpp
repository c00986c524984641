// A rank's last collective calls, and whom it is waiting for. The thread that drives the
// communicator writes it without a lock; any thread may read it.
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

  // Under the next number, which it gives.
  std::uint32_t record(const Signature& signature, std::string_view label) {
    static_assert(std::endian::native == std::endian::little && offsetof(Signature, call) == 8);
    const std::uint32_t call = latest_.load(std::memory_order_relaxed) + 1;
    if (!label.empty()) record_label(call, label);
    // Releases: a reader that sees a word of this call sees the call before it in latest_.
    const auto [first, second, third] = std::bit_cast<Words>(signature);
    auto& words = signatures_[call % capacity];
    words[0].store(first, std::memory_order_release);
    words[1].store((second >> 32 << 32) | call, std::memory_order_release);
    words[2].store(third, std::memory_order_release);
    latest_.store(call, std::memory_order_release);
    return call;
  }
  // 0 before the first.
  std::uint32_t latest() const { return latest_.load(std::memory_order_acquire); }
  // Nothing if the call has not been made, or was too long ago.
  std::optional<Record> find(std::uint32_t call) const;
  std::optional<Signature> signature_of(std::uint32_t call) const;
  // Oldest first.
  std::vector<Signature> recent() const;
  // A recent label with that hash, or "".
  std::string label_with(std::uint32_t hash) const;

  // It releases, to `awaited`, the failure that ended a wait.
  void set_awaited(Waiter waiter, int peer) {
    awaited_[static_cast<int>(waiter)].store(peer, std::memory_order_release);
  }
  int awaited() const;

  // For `ringlet status`: calls that have kept the rank waiting for a while, each under a key.
  void note_wait(const void* key, std::string call, int peer, Deadline since);
  void end_wait(const void* key);
  // Of the longest such wait, or "".
  std::string activity() const;

 private:
  // A rank's host may be about this many launches ahead of its GPU.
  static constexpr std::uint32_t capacity = 1024;
  using Words = std::array<std::uint64_t, 3>;

  void record_label(std::uint32_t call, std::string_view label);

  std::array<std::array<std::atomic<std::uint64_t>, 3>, capacity> signatures_{};
  std::atomic<std::uint32_t> latest_{0};
  std::atomic<int> awaited_[3] = {nobody, nobody, nobody};
  mutable std::mutex label_mutex_;  // taken only for a call that has a label, or has waited long
  std::array<std::string, capacity> labels_;
  std::map<const void*, std::tuple<Deadline, std::string, int>> waits_;
};

}  // namespace ringlet::core
