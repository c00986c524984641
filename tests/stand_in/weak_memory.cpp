#include "stand_in/weak_memory.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "stand_in/block.hpp"

namespace ringlet::stand_in {
namespace {

using Stamp = BlockOrder::Stamp;
using Times = std::map<std::uint32_t, std::uint64_t>;

// An agent is a GPU, a block and a thread. Kernels on one GPU share agents, which can only hide a
// race between them.
constexpr std::uint32_t whole_block = 0xfff;
constexpr std::size_t line_bytes = 64;

struct Byte {
  Stamp written;
  Stamp read[2];  // by the last two blocks that did
  std::byte before{};
};

struct AtomicWord {
  Stamp written;
  Clock carried;
  std::uint64_t before = 0;
  Clock carried_before;
  std::uint32_t late_loads = 0;
};

struct History {
  std::uint64_t now = 0;
  std::unordered_map<std::uintptr_t, std::array<Byte, line_bytes>> lines;
  std::unordered_map<const void*, AtomicWord> words;
  Clock ended[max_gpus];  // the blocks that have
  Clock fenced;           // sequentially consistent fences have one order
};

History& history() { return immortal<History>(); }

// Freed memory may come back under the same address, and only the host orders its two uses.
void forget_freed_memory() {
  for (const std::span<std::byte> freed : std::exchange(freed_memory(), {})) {
    const auto holds = [&](std::uintptr_t at) {
      return at - address_of(freed.data()) < freed.size();
    };
    std::erase_if(history().lines,
                  [&](const auto& line) { return holds(line.first * line_bytes); });
    std::erase_if(history().words, [&](const auto& word) { return holds(address_of(word.first)); });
  }
}

template <typename Visit>
void for_each_byte(const void* memory, std::size_t bytes, Visit visit) {
  std::array<Byte, line_bytes>* line = nullptr;
  for (std::size_t i = 0; i < bytes; ++i) {
    const std::uintptr_t at = reinterpret_cast<std::uintptr_t>(memory) + i;
    if (line == nullptr || at % line_bytes == 0) line = &history().lines[at / line_bytes];
    visit((*line)[at % line_bytes], i);
  }
}

Clock joined(const Clock& first, const Clock& second) {
  if (!first || !second || first == second) return first ? first : second;
  Times times = *first;
  bool grew = false;
  for (const auto& [agent, time] : *second) {
    if (times[agent] >= time) continue;
    times[agent] = time;
    grew = true;
  }
  return grew ? std::make_shared<const Times>(std::move(times)) : first;
}

Clock up_to_now(const Clock& clock, std::uint32_t agent) {
  Times times = clock ? *clock : Times();
  // A block's time covers its threads'.
  if ((agent & whole_block) == whole_block)
    times.erase(times.lower_bound(agent & ~whole_block), times.upper_bound(agent));
  times[agent] = history().now;
  return std::make_shared<const Times>(std::move(times));
}

}  // namespace

void BlockOrder::start(int gpu, std::uint32_t block, std::uint32_t threads) {
  forget_freed_memory();
  gpu_ = gpu;
  agent_ = static_cast<std::uint32_t>(gpu) << 24 | block % 4096 << 12 | whole_block;
  threads_.assign(threads, {history().ended[gpu], history().ended[gpu]});
}

void BlockOrder::pass_barrier() {
  Thread all;
  for (const Thread& each : threads_)
    all = {joined(all.known, each.known), joined(all.released, each.released)};
  all.known = up_to_now(all.known, agent_);
  std::ranges::fill(threads_, all);
}

void BlockOrder::end() {
  pass_barrier();
  history().ended[gpu_] = joined(history().ended[gpu_], threads_[0].known);
}

Stamp BlockOrder::stamp() const {
  return {(agent_ & ~whole_block) | running.thread_index, ++history().now};
}

bool BlockOrder::knows(const Stamp& access) const {
  if (access.time == 0 || access.agent == ((agent_ & ~whole_block) | running.thread_index))
    return true;
  const Clock& known = threads_[running.thread_index].known;
  const auto covers = [&](std::uint32_t agent) {
    const auto found = known->find(agent);
    return found != known->end() && found->second >= access.time;
  };
  return known && (covers(access.agent | whole_block) || covers(access.agent));
}

void BlockOrder::release() { thread().released = up_to_now(thread().known, stamp().agent); }

void BlockOrder::load(const void* memory, void* value, std::size_t bytes, Order order) {
  if (order != Order::plain) return load_word(memory, value, bytes, order);
  const Stamp now = stamp();
  for_each_byte(memory, bytes, [&](Byte& byte, std::size_t i) {
    if (!knows(byte.written)) static_cast<std::byte*>(value)[i] = byte.before;
    if ((byte.read[0].agent | whole_block) != agent_) byte.read[1] = byte.read[0];
    byte.read[0] = now;
  });
}

void BlockOrder::store(const void* memory, void* value, std::size_t bytes, Order order) {
  if (order == Order::synchronising) release();
  if (order != Order::plain) return store_word(memory, bytes, thread().released);
  history().words.erase(memory);
  const Stamp now = stamp();
  for_each_byte(memory, bytes, [&](Byte& byte, std::size_t i) {
    if (!knows(byte.written) || !knows(byte.read[0]) || !knows(byte.read[1]))
      static_cast<std::byte*>(value)[i] = static_cast<std::byte>(chance(256));
    byte = {now, {}, static_cast<const std::byte*>(memory)[i]};
  });
}

void BlockOrder::load_word(const void* memory, void* value, std::size_t bytes, Order order) {
  const auto found = history().words.find(memory);
  if (found == history().words.end()) return;
  AtomicWord& word = found->second;
  const bool late = word.late_loads > 0 && !knows(word.written);
  if (late) {
    --word.late_loads;
    std::memcpy(value, &word.before, bytes);
  }
  if (order == Order::synchronising)
    thread().known = joined(thread().known, late ? word.carried_before : word.carried);
}

void BlockOrder::store_word(const void* memory, std::size_t bytes, const Clock& carried) {
  const Stamp now = stamp();
  AtomicWord& word = history().words[memory];
  const std::uint64_t before =
      bytes == 4 ? __atomic_load_n(static_cast<const std::uint32_t*>(memory), __ATOMIC_RELAXED)
                 : __atomic_load_n(static_cast<const std::uint64_t*>(memory), __ATOMIC_RELAXED);
  word = {now, carried, before, word.carried, 1 + chance(3)};
}

// It always reads the latest value, and passes on what the earlier increments carried.
void BlockOrder::increment(const std::uint32_t* counter, Order order) {
  const Clock earlier = history().words[counter].carried;
  if (order == Order::synchronising) {
    thread().known = joined(thread().known, earlier);
    release();
  }
  store_word(counter, sizeof *counter, joined(earlier, thread().released));
}

// No kernel acquires by a relaxed load and a fence, so that is left out.
void BlockOrder::fence(Order order) {
  if (order == Order::relaxed) return;
  if (order == Order::sequential) thread().known = joined(thread().known, history().fenced);
  release();
  if (order == Order::sequential) history().fenced = thread().released;
}

}  // namespace ringlet::stand_in
