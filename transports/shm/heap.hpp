// The memory behind ringlet_mem_alloc. All of a process's allocations lie in one sparse file, so a
// peer needs one descriptor, and a place in them is one number: its position in that file.
// Positions are never reused, so a peer's stale mapping can never reach a later allocation.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "base/mapping.hpp"
#include "transports/registered_memory.hpp"

namespace ringlet::core {

void* heap_allocate(std::size_t bytes);
void heap_free(void* memory);
// While this lives, the allocation that holds the address keeps its pages, even if it is freed.
// Null if no allocation holds it.
std::shared_ptr<RegisteredMemory> heap_hold(const std::byte* memory);
// Made at the first use.
const Descriptor& heap_file();
// Maps zeroed private pages over all that the range touches, so that a peer's late write lands
// nowhere. The allocation is ordinary memory from then on.
void heap_revoke(std::byte* memory, std::size_t bytes);

// Finds ranges in this process's heap. It remembers its last answers, and then takes no lock.
class HeapFinder {
 public:
  std::optional<std::uint64_t> position_of(const std::byte* memory, std::size_t bytes);

  // An allocation, or the gap between two.
  struct Extent {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    std::optional<std::uint64_t> position;
  };

 private:
  std::array<Extent, 4> known_;
  std::size_t next_ = 0;
  std::uint64_t generation_ = 0;
};

// A peer's heap, mapped a window at a time. The file must outlive it.
class PeerHeap {
 public:
  explicit PeerHeap(const Descriptor& file) : file_(file) {}

  // For at most a piece. The result outlives the next few calls.
  std::byte* at(std::uint64_t position, std::size_t bytes);

 private:
  struct Window {
    Mapping mapping;
    std::uint64_t index = 0;
    std::uint64_t last_use = 0;
  };

  const Descriptor& file_;
  std::uint64_t size_ = 0;
  std::uint64_t uses_ = 0;
  std::array<Window, 32> windows_;
};

}  // namespace ringlet::core
