#include "control/call_sequence.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "base/running_time.hpp"

namespace ringlet::core {

void CallSequence::record_label(std::uint32_t call, std::string_view label) {
  const std::lock_guard lock(label_mutex_);
  labels_[call % capacity] = label;
}

std::uint32_t CallSequence::latest() const {
  const std::uint32_t on_host = host_.latest.load(std::memory_order_acquire);
  const std::uint32_t on_gpu = gpu_.latest.load(std::memory_order_acquire);
  // Call numbers wrap around, so they cannot be compared directly. The later one is fewer steps
  // behind the count of all calls.
  const std::uint32_t made = admitted_by_driver_ + admitted_by_others_ + gpu_.count;
  return made - on_host <= made - on_gpu ? on_host : on_gpu;
}

std::optional<Signature> CallSequence::History::find(std::uint32_t call) const {
  const auto& stored = signatures[call % capacity];
  const std::uint64_t numbered = stored[1].load(std::memory_order_acquire);
  const auto signature =
      std::bit_cast<Signature>(Words{stored[0].load(std::memory_order_acquire), numbered,
                                     stored[2].load(std::memory_order_acquire)});
  if (signature.call != call || stored[1].load(std::memory_order_acquire) != numbered)
    return std::nullopt;
  return signature;
}

std::optional<Signature> CallSequence::signature_of(std::uint32_t call) const {
  if (call == 0 || latest() - call >= capacity) return std::nullopt;
  const std::optional<Signature> on_host = host_.find(call);
  return on_host ? on_host : gpu_.find(call);
}

std::optional<CallSequence::Record> CallSequence::find(std::uint32_t call) const {
  const std::optional<Signature> signature = signature_of(call);
  if (!signature) return std::nullopt;
  const std::lock_guard lock(label_mutex_);
  return Record{*signature, describe(*signature, labels_[call % capacity])};
}

std::vector<Signature> CallSequence::recent() const {
  std::vector<Signature> signatures;
  const std::uint32_t last = latest();
  for (std::uint32_t age = capacity; age-- > 0;) {
    if (const auto signature = signature_of(last - age)) signatures.push_back(*signature);
  }
  return signatures;
}

std::string CallSequence::describe_last(std::uint32_t call) const {
  constexpr std::uint32_t calls_shown = 4;
  const std::uint32_t last = call == 0 || is_future(call) ? latest() : call;
  std::string text;
  for (std::uint32_t age = calls_shown; age-- > 0;) {
    if (const auto record = find(last - age))
      text += fmt::format("{}#{} {}", text.empty() ? "" : "; ", last - age, record->text);
  }
  return text;
}

std::string CallSequence::label_with(std::uint32_t hash) const {
  const std::lock_guard lock(label_mutex_);
  for (const std::string& label : labels_) {
    if (label_hash(label) == hash) return label;
  }
  return "";
}

void CallSequence::note_wait(const void* key, std::string call, int peer, Deadline since,
                             bool is_message) {
  const std::lock_guard lock(label_mutex_);
  waits_[key] = {is_message, since, std::move(call), peer};
}

void CallSequence::end_wait(const void* key) {
  const std::lock_guard lock(label_mutex_);
  waits_.erase(key);
}

std::optional<CallSequence::LongWait> CallSequence::longest_wait(int likely_peer) const {
  const std::lock_guard lock(label_mutex_);
  if (waits_.empty()) return std::nullopt;
  const auto order = [&](const auto& wait) {
    const auto& [is_message, since, call, peer] = wait.second;
    return std::tuple(is_message, is_message && peer != likely_peer, since);
  };
  const auto& [is_message, since, call, peer] = std::ranges::min_element(waits_, {}, order)->second;
  return LongWait{call, peer, std::chrono::duration<double>(running_now() - since).count(),
                  is_message};
}

int CallSequence::awaited() const {
  for (const std::atomic<int>& waiter : awaited_) {
    if (const int peer = waiter.load(std::memory_order_acquire); peer != nobody) return peer;
  }
  return nobody;
}

}  // namespace ringlet::core
