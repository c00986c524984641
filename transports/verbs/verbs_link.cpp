#include "transports/verbs/verbs_link.hpp"

#include <tuple>

#include "net/wire.hpp"
#include "transports/out_of_band.hpp"
#include "transports/verbs/gpu_direct.hpp"

namespace ringlet::core::verbs {
namespace {

// Below this, a copy is cheaper than waiting for the NIC to be done with the caller's memory.
constexpr std::size_t direct_bytes = std::size_t{32} << 10;
// For the last requests to arrive. It outlasts the connection's own retries.
constexpr double linger_seconds = 20;

// A frame or a credit for each inline slot may be under way, and an inline slot's last request has
// completed without help by the time that it comes round again.
static_assert(QueuePair::receive_depth > 2 * inline_slot_count &&
              QueuePair::signal_period < inline_slot_count);

class VerbsLink final : public RemoteAccess, public Link {
 public:
  VerbsLink(LinkParts parts, Descriptor socket)
      : Link(parts.queue->port.name() + ", " + parts.gid.text(), this),
        parts_(std::move(parts)),
        boxes_(*parts_.boxes),
        queue_(*parts_.queue),
        out_of_band_(std::move(socket), queue_.events()) {}

  ~VerbsLink() override {
    // A forked child lacks the boxes' pages, and may have mapped something else in their place.
    if (out_of_band_.inherited()) {
      std::ignore = parts_.boxes.release();
      return;
    }
    try {
      linger();
    } catch (const Error& error) {
      report(error.what());
    }
    queue_.stop();
  }

  bool has_room(std::size_t bytes) override {
    return eventually([&] {
      const bool inline_slot_free =
          sent_ < inline_slot_count || done_with(sent_ + 1 - inline_slot_count);
      return inline_slot_free && (!needs_slot(bytes) || done_with(slot_users_[next_slot_]));
    });
  }

  std::byte* begin_send(const Outgoing& frame) override {
    InlineSlot& inline_slot = inline_slot_of(boxes_.outbox(), sent_);
    inline_slot.says.header = frame.header;
    inline_slot.says.place = Place::inline_slot;
    const std::size_t bytes = frame.header.bytes;
    if (!needs_slot(bytes)) return inline_slot.small;
    inline_slot.says.place = Place::slot;
    inline_slot.says.slot = next_slot_;
    const std::size_t offset = boxes_.slot_offset(next_slot_);
    payload_ = to_peer(offset, bytes);
    const std::optional<Keys> keys = frame.lend ? keys_of({frame.home, bytes}) : std::nullopt;
    borrowing_ = keys.has_value();
    if (!keys) return boxes_.outbox() + offset;
    payload_.local = frame.home;
    payload_.local_key = keys->local;
    if (peer_.would_fetch || is_on_gpu({frame.home, bytes})) {
      inline_slot.says.place = Place::lent;
      inline_slot.says.lent_address = reinterpret_cast<std::uintptr_t>(frame.home);
      inline_slot.says.lent_key = keys->remote;
    }
    return nullptr;
  }

  Ticket end_send() override {
    const InlineSlot& inline_slot = inline_slot_of(boxes_.outbox(), sent_);
    const bool small = inline_slot.says.place == Place::inline_slot;
    if (inline_slot.says.place == Place::slot) queue_.write(payload_);
    const std::size_t bytes =
        offsetof(InlineSlot, small) + (small ? inline_slot.says.header.bytes : 0);
    requests_[sent_ % inline_slot_count] = queue_.write_and_notify(
        to_peer(Boxes::inline_slot_offset(sent_), bytes), notice() | notice_has_frame, !small);
    ++sent_;
    if (small) return 0;
    slot_users_[next_slot_] = sent_;
    next_slot_ = (next_slot_ + 1) % slot_count;
    return borrowing_ ? sent_ : 0;
  }

  bool returned(Ticket ticket) override {
    if (ticket == 0 || ticket + inline_slot_count <= sent_) return true;
    const bool lent = inline_slot_of(boxes_.outbox(), ticket - 1).says.place == Place::lent;
    return eventually([&] { return lent ? ticket <= peer_.released : has_left(ticket); });
  }

  const Frame* receive(std::span<std::byte> landing) override {
    if (!holding_ && !eventually([&] { return peer_.arrived > released_; })) return nullptr;
    if (!std::exchange(holding_, true)) take(inline_slot_of(boxes_.inbox(), released_), landing);
    return eventually([&] { return queue_.completed(fetch_); }) ? &frame_ : nullptr;
  }

  // A fetch fails if the sender has given up, so a frame that is held is always whole.
  bool release() override {
    holding_ = false;
    if (++released_ - reported_ >= inline_slot_count / 2 || held_slot_)
      queue_.notify(notice(), false);
    return true;
  }

  std::optional<pollfd> arm(unsigned /*interests*/) override {
    if (closed()) return std::nullopt;
    queue_.arm();
    return out_of_band_.watch();
  }

  void disarm(short found) override {
    if (found == 0) return;
    queue_.clear();
    out_of_band_.receive();
  }

  // The out-of-band channel stays, so that the peer waits for the failure's notice instead of
  // guessing.
  void abandon() override {
    given_up_ = true;
    queue_.stop();
  }

  void attach(RegisteredMemory& memory) override {
    gpu_keys_ = gpu_keys(memory, queue_.port, parts_.gid);
    gpu_memory_ = &memory;
  }

 private:
  bool closed() const { return out_of_band_.ended(); }

  static InlineSlot& inline_slot_of(std::byte* box, std::uint64_t index) {
    return *reinterpret_cast<InlineSlot*>(box + Boxes::inline_slot_offset(index));
  }

  bool is_on_gpu(std::span<const std::byte> range) const {
    return gpu_memory_ != nullptr && gpu_memory_->holds(range);
  }

  bool needs_slot(std::size_t bytes) const {
    return bytes > (gpu_memory_ != nullptr ? 0 : sizeof(InlineSlot::small));
  }

  Passage to_peer(std::size_t offset, std::size_t bytes) const {
    return {boxes_.outbox() + offset, boxes_.key(), parts_.peer.address + offset,
            static_cast<std::uint32_t>(parts_.peer.key), bytes};
  }

  std::optional<Keys> keys_of(std::span<const std::byte> range) const {
    if (range.data() == nullptr) return std::nullopt;
    if (is_on_gpu(range)) return gpu_keys_;
    return range.size() >= direct_bytes ? queue_.port.nic->heap_keys(range) : std::nullopt;
  }

  // Frames are numbered from 1.
  bool has_left(std::uint64_t frame) const {
    return frame + inline_slot_count <= sent_ ||
           queue_.completed(requests_[(frame - 1) % inline_slot_count]);
  }
  bool done_with(std::uint64_t frame) const {
    return frame == 0 || (frame <= peer_.released && has_left(frame));
  }

  std::uint32_t notice() {
    reported_ = released_;
    return (released_ & released_mask) | (would_fetch_ ? notice_would_fetch : 0);
  }

  template <typename Condition>
  bool eventually(Condition condition) {
    if (condition()) return true;
    progress();
    return condition();
  }

  void progress() {
    queue_.poll();
    for (const std::uint32_t notice : queue_.notices) peer_.note(notice, sent_, released_);
    queue_.notices.clear();
    if (!queue_.failed() || std::exchange(given_up_, true)) return;
    report(queue_.failure());
    out_of_band_.cut();
  }

  void take(const InlineSlot& inline_slot, std::span<std::byte> landing) {
    const Announcement says = read_inline_slot(inline_slot, boxes_.piece_bytes);
    frame_ = {says.header, inline_slot.small};
    const std::size_t bytes = frame_.header.bytes;
    held_slot_ = says.place != Place::inline_slot;
    if (!held_slot_) return;
    const bool fits = is_on_gpu(landing) ? bytes <= landing.size() : bytes == landing.size();
    const std::optional<Keys> keys =
        fits && frame_.header.kind == FrameKind::data ? keys_of(landing) : std::nullopt;
    if (bytes >= direct_bytes) would_fetch_ = keys.has_value();
    frame_.payload = boxes_.inbox() + boxes_.slot_offset(says.slot);
    if (says.place != Place::lent) return;
    if (keys) frame_.payload = landing.data();
    fetch_ = queue_.read({frame_.payload, keys ? keys->local : boxes_.key(), says.lent_address,
                          says.lent_key, bytes});
  }

  // What was sent without a ticket, credits too, must still arrive.
  void linger() {
    if (queue_.idle() || queue_.failed()) return;
    queue_.notify(notice(), true);
    const Deadline deadline = after(linger_seconds);
    while (Clock::now() < deadline) {
      std::optional<pollfd> target = arm(wants_room);
      if (!target) return;
      progress();
      if (queue_.idle()) return;
      sleep_on({&*target, 1}, deadline);
      disarm(target->revents);
    }
  }

  void report(const std::string& reason) {
    out_of_band_.receive();
    queue_.port.nic->services.log(closed() ? RINGLET_LOG_DEBUG : RINGLET_LOG_WARNING,
                                  fmt::format("a link on {} failed: {}", route(), reason));
  }

  const RegisteredMemory* gpu_memory_ = nullptr;
  Keys gpu_keys_;
  LinkParts parts_;
  Boxes& boxes_;
  QueuePair& queue_;
  OutOfBandChannel out_of_band_;
  bool given_up_ = false;
  PeerState peer_;

  // Sending, and the frame between begin_send and end_send.
  std::uint64_t sent_ = 0;
  RequestNumber requests_[inline_slot_count] = {};  // the last of each inline slot's frame
  std::uint64_t slot_users_[slot_count] = {};       // the frame that last had each slot
  std::uint16_t next_slot_ = 0;
  Passage payload_;
  bool borrowing_ = false;

  // Receiving, and the frame that is held.
  std::uint64_t released_ = 0;
  std::uint64_t reported_ = 0;
  bool would_fetch_ = false;
  Frame frame_;
  bool holding_ = false;
  bool held_slot_ = false;
  RequestNumber fetch_ = 0;
};

}  // namespace

std::unique_ptr<Link> make_link(LinkParts parts, Descriptor socket) {
  return std::make_unique<VerbsLink>(std::move(parts), std::move(socket));
}

}  // namespace ringlet::core::verbs
