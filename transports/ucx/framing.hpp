// What the ends of a UCX link tell each other, and the checks of it. Nothing here needs UCX.
#pragma once

#include <optional>

#include "net/wire.hpp"
#include "transports/link.hpp"

namespace ringlet::core::ucx {

// A payload up to this shares its header's message.
inline constexpr std::size_t small_bytes = 4096;

// UCX would keep any number of messages that nobody has asked for. So frames have a cost, and a
// sender may be only so far ahead of what has been released.
inline constexpr int window = 64;
inline constexpr int credit = 16;
constexpr int cost_of(std::size_t bytes) { return bytes <= small_bytes ? 1 : 8; }
static_assert(credit + 2 * cost_of(SIZE_MAX) <= window);

// Each note on the out-of-band channel is one byte: 0 is a credit, and this bit marks a farewell.
// A farewell's other bits count the frames sent, which may still be in flight when the channel
// closes.
inline constexpr unsigned farewell = 0x80;
static_assert(window < farewell);

// The sender's side of the credits.
struct Account {
  int owed = 0;
  std::optional<unsigned> promised;  // by a farewell

  bool affords(std::size_t bytes) const { return owed + cost_of(bytes) <= window; }
  void read(std::string_view notes) {
    for (const unsigned char note : notes) {
      Reader::require(note >= farewell || (note == 0 && owed >= credit));
      if (note == 0) owed -= credit;
      if (note >= farewell) promised = note - farewell;
    }
  }
};

}  // namespace ringlet::core::ucx
