// The registered memory at each end of a verbs link: an inbox that the peer writes, and an outbox
// of the same shape. Each has the inline slots, and then the piece-sized slots.
#pragma once

#include <sys/mman.h>

#include "transports/verbs/inline_slot.hpp"
#include "transports/verbs/nic.hpp"
#include "transports/verbs/terms.hpp"

namespace ringlet::core::verbs {

class Boxes {
 public:
  Boxes(const Nic& nic, std::size_t piece)
      : piece_bytes(piece), memory_(2 * round_up(slot_offset(slot_count), page_size())) {
    // A child has no use for it, and a fork would otherwise copy it or leave it copy-on-write.
    madvise(memory_.data(), memory_.size(), MADV_DONTFORK);
    mine_ = nic.enrol({memory_.data(), memory_.size()},
                      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  }

  InboxTerms terms() const { return {reinterpret_cast<std::uintptr_t>(inbox()), mine_->rkey}; }
  std::uint32_t key() const { return mine_->lkey; }
  std::byte* inbox() const { return memory_.data(); }
  std::byte* outbox() const { return memory_.data() + memory_.size() / 2; }

  // Offsets from the start of the inbox or the outbox.
  static std::size_t inline_slot_offset(std::uint64_t frame) {
    return frame % inline_slot_count * sizeof(InlineSlot);
  }
  std::size_t slot_offset(std::size_t slot) const {
    return inline_slot_count * sizeof(InlineSlot) + slot * piece_bytes;
  }

  const std::size_t piece_bytes;

 private:
  Mapping memory_;
  Registration mine_;
};

}  // namespace ringlet::core::verbs
