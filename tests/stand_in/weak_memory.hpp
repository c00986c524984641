// The weak-memory mode: a thread sees another's store for certain only if barriers, releases and
// acquires, fences or the end of a kernel on its GPU order the two. Otherwise:
//
// - an atomic load gives the word's previous value a few more times, so stores arrive late and in
//   any order;
// - a plain load gives the previous bytes;
// - a plain store that races with an earlier access stores junk, since PTX leaves it undefined.
//
// Memory itself always holds the latest store, so the host and other processes see no reordering.
// Only the worker uses this.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "stand_in/primitives.hpp"

namespace ringlet::stand_in {

// By thread or by whole block: the time up to which its accesses are ordered before.
using Clock = std::shared_ptr<const std::map<std::uint32_t, std::uint64_t>>;

// What each thread of one block is ordered after.
class BlockOrder {
 public:
  // With the driver's mutex held.
  void start(int gpu, std::uint32_t block, std::uint32_t threads);
  void pass_barrier();
  void end();

  // For the running thread. `memory` is where the host finds the bytes. Both may change `value`.
  void load(const void* memory, void* value, std::size_t bytes, Order order);
  void store(const void* memory, void* value, std::size_t bytes, Order order);
  // Before the counter changes.
  void increment(const std::uint32_t* counter, Order order);
  void fence(Order order);

  struct Stamp {
    std::uint32_t agent = 0;
    std::uint64_t time = 0;
  };

 private:
  struct Thread {
    Clock known;
    Clock released;  // what its relaxed stores carry: all that it knew at its last release
  };

  Stamp stamp() const;
  bool knows(const Stamp& access) const;
  Thread& thread() { return threads_[running.thread_index]; }
  void release();
  void load_word(const void* memory, void* value, std::size_t bytes, Order order);
  void store_word(const void* memory, std::size_t bytes, const Clock& carried);

  int gpu_ = 0;
  std::uint32_t agent_ = 0;  // of the whole block
  std::vector<Thread> threads_;
};

}  // namespace ringlet::stand_in
