// The rings through which a GPU block and its peer exchange frames. A wire is two of them, one each
// way. A ring lies at its receiver, so every poll is local and only stores cross the fabric.
//
// A slot describes itself, so its reader, a kernel or the proxy, needs no word from the caller.
// Frames are numbered from 1. A flagged word holds four bytes and, above them, its frame's number:
// it arrives whole or not at all, so it needs no fence.
#pragma once

#include <cstddef>

#include "base/signature.hpp"

namespace ringlet::core {

// The checker's pipes hold a frame that is travelling and one that is held. The rest is slack.
inline constexpr std::uint32_t ring_slots = 4;
// A payload up to this goes in flagged words, where the wire allows it.
inline constexpr std::uint32_t flagged_bytes = 4096;
// Each slot's flagged words are all rewritten this often, so that none is ever 2^32 frames old.
inline constexpr std::uint32_t refresh_period = 4096;

constexpr std::uint64_t flagged(std::uint32_t number, std::uint32_t data) {
  return std::uint64_t{number} << 32 | data;
}

// Whether the frame must write all its slot's flagged words.
constexpr bool is_refreshed(std::uint32_t number) { return number % refresh_period < ring_slots; }

// Two flagged words, which a GPU moves in one access.
struct alignas(16) Packet {
  std::uint64_t words[2];
};

// Whether a counter that wraps has come to `target`.
constexpr bool reached(std::uint32_t counter, std::uint32_t target) {
  return static_cast<std::int32_t>(counter - target) >= 0;
}

struct SlotHeader {
  Signature signature;
  std::uint64_t word;  // the sender's scale in a collective, the tag in a send
  std::uint64_t lent;  // where the receiver finds the payload in the sender's buffer, or 0
  std::uint64_t bytes;
};
inline constexpr std::uint32_t header_words = sizeof(SlotHeader) / 4;

// Only the peer writes it. Its slots' payloads follow it, a piece each.
struct Ring {
  // How many frames of the opposite ring the peer has finished with. The store releases its reading
  // of them, and of what they lent, to the sender's acquiring load.
  alignas(128) std::uint32_t released;
  // The peer has failed, and has taken back what it lent.
  std::uint32_t abandoned;
  // For the test that a new wire must pass.
  std::uint64_t probe;
  // Flagged words. Unless the payload is flagged too, each store of one releases the payload, and
  // each load acquires it.
  alignas(128) std::uint64_t headers[ring_slots][16];
  std::uint64_t words[ring_slots][flagged_bytes / 4];

  static constexpr std::size_t size(std::size_t piece_bytes) {
    return sizeof(Ring) + ring_slots * piece_bytes;
  }
  // From the first slot.
  static constexpr std::size_t slot_offset(std::uint32_t number, std::size_t piece_bytes) {
    return number % ring_slots * piece_bytes;
  }
};

// In device memory, because a replayed graph makes no call that could count on the host. One block
// at a time sends on it, and one receives.
struct alignas(16) Wire {
  Ring* mine;
  Ring* theirs;
  // Right after each ring, except with GPUDirect.
  std::byte* my_slots;
  std::byte* their_slots;
  std::uint32_t sent;
  std::uint32_t received;
  std::uint32_t flagged_limit;  // flagged_bytes, or 0 where the proxy is at the other end
};

}  // namespace ringlet::core
