// What the ends of a verbs link tell each other, and the checks of it. Nothing here needs a NIC.
//
// Each frame takes one inline slot, which starts with an Announcement. A small payload follows it
// there. A larger one is in a piece-sized slot, or in the sender's memory for the receiver to read.
#pragma once

#include "base/mapping.hpp"
#include "net/wire.hpp"
#include "transports/link.hpp"

namespace ringlet::core::verbs {

inline constexpr std::uint32_t inline_slot_count = 32;
inline constexpr std::uint32_t slot_count = 4;

enum class Place : std::uint16_t {
  inline_slot,  // InlineSlot::small
  slot,         // slot number InlineSlot::slot
  lent,  // the sender's memory, from which the receiver reads it into its landing or that slot
  lent_from_gpu,  // the same, by a sender that lends every payload
};

struct Announcement {
  FrameHeader header;
  std::uint64_t lent_address;
  std::uint32_t lent_key;
  Place place;
  std::uint16_t slot;
};

struct InlineSlot {
  Announcement says;
  alignas(cache_line) std::byte small[4096 - cache_line];
};
static_assert(offsetof(InlineSlot, small) == cache_line);

// A notice gives the low bits of how many frames its sender has released, and these flags.
inline constexpr std::uint32_t released_mask = 0xff;
static_assert(inline_slot_count < released_mask);
inline constexpr std::uint32_t notice_has_frame = 1U << 16;
// Its sender's last large frame had a registered landing, so the next one is better lent.
inline constexpr std::uint32_t notice_would_fetch = 1U << 17;

// Returns a copy, because the peer could rewrite the original after it has been checked.
inline Announcement read_inline_slot(const InlineSlot& inline_slot, std::size_t piece_bytes) {
  const Announcement says = inline_slot.says;
  Reader::require(says.place == Place::inline_slot
                      ? says.header.bytes <= sizeof inline_slot.small
                      : says.place <= Place::lent_from_gpu && says.slot < slot_count &&
                            says.header.bytes <= piece_bytes);
  return says;
}

// What the peer's notices add up to.
struct PeerState {
  std::uint64_t arrived = 0;   // of its frames
  std::uint64_t released = 0;  // of this end's
  bool would_fetch = false;

  void note(std::uint32_t notice, std::uint64_t own_sent, std::uint64_t own_released) {
    released += (notice - released) & released_mask;
    would_fetch = (notice & notice_would_fetch) != 0;
    if ((notice & notice_has_frame) != 0) ++arrived;
    Reader::require(released <= own_sent && arrived - own_released <= inline_slot_count);
  }
};

}  // namespace ringlet::core::verbs
