#include "runtime/host/matcher.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/common/mismatch.hpp"

namespace ringlet::core {
namespace {

constexpr std::size_t largest_eager = std::size_t{16} << 10;
constexpr int frames_per_advance = 16;

bool takes(const Call& receive, int source, const FrameHeader& header) {
  return (receive.peer == source || receive.peer == RINGLET_ANY_SOURCE) &&
         (receive.tag == static_cast<std::int64_t>(header.word) || receive.tag == RINGLET_ANY_TAG);
}

FrameHeader header_of(const Operation& send, FrameKind kind, std::size_t bytes) {
  return {send.call.signature, static_cast<std::uint64_t>(send.call.tag),
          static_cast<std::uint32_t>(bytes), kind};
}

void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes > 0 && to != from) std::memcpy(to, from, bytes);
}

}  // namespace

Matcher::Matcher(Links& links, OperationQueue& finished, int rank, std::size_t piece_bytes)
    : links_(links),
      finished_(finished),
      rank_(rank),
      piece_bytes_(piece_bytes),
      eager_bytes_(std::min(piece_bytes, largest_eager)) {}

void Matcher::start(Operation& operation) {
  pending_.push_back(&operation);
  const Call& call = operation.call;
  if (call.peer != rank_ && call.peer != RINGLET_ANY_SOURCE) meet(call.peer);
  if (call.signature.collective == Collective::send) {
    operation.bytes = call.signature.count * size_of(call.signature.type);
    if (call.peer == rank_) return send_to_self(operation);
    return peers_[call.peer].unannounced.push(operation);
  }
  const auto waiting = std::find_if(
      unmatched_.begin(), unmatched_.end(),
      [&](const Unmatched& message) { return takes(call, message.source, message.header); });
  if (waiting == unmatched_.end()) return posted_.push(operation);
  match(operation, waiting->source, waiting->header, waiting->payload.data(), waiting->own_send);
  unmatched_.erase(waiting);
}

void Matcher::send_to_self(Operation& send) {
  if (send.bytes > eager_bytes_) {
    return arrive(rank_, header_of(send, FrameKind::offer, 0), nullptr, &send);
  }
  arrive(rank_, header_of(send, FrameKind::eager, send.bytes), send.call.input.data, nullptr);
  finish(send);
}

bool Matcher::advance() {
  bool moved = false;
  for (auto& [rank, peer] : peers_) {
    Link* link = links_.get(rank, point_to_point_channel);
    if (link == nullptr) continue;  // the doorbell rings when it is made
    moved |= read(rank, peer, *link);
    moved |= write(rank, peer, *link);
  }
  return moved;
}

bool Matcher::write(int rank, Peer& peer, Link& link) {
  const auto has_room = [&](std::size_t bytes, Operation& operation) {
    if (link.has_room(bytes)) return true;
    links_.waits.push_back({&link, rank, wants_room, &operation});
    return false;
  };
  int frames = 0;
  for (; frames < frames_per_advance; ++frames) {
    if (!peer.accepts.empty()) {
      const auto [offer, receive] = peer.accepts.front();
      if (!has_room(0, *receive)) break;
      peer.accepts.pop_front();
      link.begin_send({.header = {.signature = {.call = offer}, .kind = FrameKind::accept}});
      if (const Ticket ticket = link.end_send()) peer.sent.emplace_back(ticket, nullptr);
      peer.receiving.push(*receive);
    } else if (!peer.unannounced.empty()) {
      Operation& send = peer.unannounced.front();
      const bool eager = send.bytes <= eager_bytes_;
      if (!has_room(eager ? send.bytes : 0, send)) break;
      peer.unannounced.pop().call.signature.call = ++peer.offers;
      if (!eager) peer.offered.push(send);
      put(link, peer, send, eager ? FrameKind::eager : FrameKind::offer, eager ? send.bytes : 0);
    } else if (!peer.sending.empty()) {
      Operation& send = peer.sending.front();
      const std::size_t bytes = std::min(piece_bytes_, send.bytes - send.moved);
      if (!has_room(bytes, send)) break;
      if (send.moved + bytes == send.bytes) peer.sending.pop();
      put(link, peer, send, FrameKind::data, bytes);
    } else {
      break;
    }
  }
  for (; !peer.sent.empty() && link.returned(peer.sent.front().first); ++frames) {
    if (peer.sent.front().second != nullptr) finish(*peer.sent.front().second);
    peer.sent.pop_front();
  }
  if (!peer.sent.empty())
    links_.waits.push_back({&link, rank, wants_room, peer.sent.back().second});
  return frames > 0;
}

void Matcher::put(Link& link, Peer& peer, Operation& send, FrameKind kind, std::size_t bytes) {
  const std::byte* home = bytes > 0 ? send.call.input.data + send.moved : nullptr;
  // An eager frame is not lent, or its send would have to wait for the receive.
  std::byte* place = link.begin_send({header_of(send, kind, bytes), home, kind == FrameKind::data});
  if (place != nullptr) copy(place, home, bytes);
  const Ticket ticket = link.end_send();
  send.moved += bytes;
  const bool last = kind != FrameKind::offer && send.moved == send.bytes;
  // Earlier frames of a large message may still be lent, so it goes behind them.
  if (ticket != 0 || (last && kind == FrameKind::data)) {
    peer.sent.emplace_back(ticket, last ? &send : nullptr);
  } else if (last) {
    finish(send);
  }
}

// An operation that needs a frame from this peer, if there is one.
Operation* Matcher::reader_of(int rank, const Peer& peer) const {
  if (!peer.receiving.empty()) return &peer.receiving.front();
  if (!peer.offered.empty()) return &peer.offered.front();
  Operation* reader = nullptr;
  posted_.for_each([&](Operation& receive) {
    const int source = receive.call.peer;
    if (source == rank || (source == RINGLET_ANY_SOURCE && reader == nullptr)) reader = &receive;
  });
  return reader;
}

bool Matcher::read(int rank, Peer& peer, Link& link) {
  int frames = 0;
  for (; frames < frames_per_advance; ++frames) {
    Operation* reader = reader_of(rank, peer);
    if (reader == nullptr) break;
    std::span<std::byte> landing;
    if (!peer.receiving.empty()) {
      landing = {reader->call.output.data + reader->moved,
                 std::min(piece_bytes_, reader->bytes - reader->moved)};
    }
    const Frame* frame = link.receive(landing);
    if (frame == nullptr) {
      const bool needed = reader->call.peer != RINGLET_ANY_SOURCE;
      links_.waits.push_back({&link, rank, wants_frame, needed ? reader : nullptr});
      break;
    }
    const FrameHeader header = frame->header;
    if (header.kind == FrameKind::data) {
      Reader::require(!landing.empty() && header.bytes == landing.size());
      copy(landing.data(), frame->payload, landing.size());
    } else if (header.kind == FrameKind::accept) {
      Operation* send = peer.offered.take([&](const Operation& offered) {
        return offered.call.signature.call == header.signature.call;
      });
      Reader::require(send != nullptr);
      peer.sending.push(*send);
    } else {
      arrive(rank, header, frame->payload, nullptr);
    }
    release_frame(link, rank);
    if (header.kind == FrameKind::data && (reader->moved += header.bytes) == reader->bytes) {
      finish(peer.receiving.pop());
    }
  }
  return frames > 0;
}

void Matcher::arrive(int source, const FrameHeader& header, const std::byte* payload,
                     Operation* own_send) {
  Operation* receive =
      posted_.take([&](const Operation& posted) { return takes(posted.call, source, header); });
  if (receive != nullptr) return match(*receive, source, header, payload, own_send);
  unmatched_.push_back({source, header, {payload, payload + header.bytes}, own_send});
}

void Matcher::match(Operation& receive, int source, const FrameHeader& header,
                    const std::byte* payload, Operation* own_send) {
  Call& call = receive.call;
  const Signature& sent = header.signature;
  const auto tag = static_cast<std::int64_t>(header.word);
  const bool fits = call.status != nullptr ? sent.count <= call.signature.count
                                           : sent.count == call.signature.count;
  if (!fits || sent.type != call.signature.type || sent.label != call.signature.label) {
    throw Verdict(message_mismatch({rank_, call.signature, source, sent, call.label}, tag));
  }
  call.peer = source;
  receive.bytes = sent.count * size_of(sent.type);
  if (call.status != nullptr) *call.status = {source, tag, sent.count};
  if (own_send != nullptr) {
    std::memmove(call.output.data, own_send->call.input.data, receive.bytes);
    finish(*own_send);
  } else if (header.kind == FrameKind::offer) {
    Reader::require(receive.bytes > 0);
    peers_[source].accepts.emplace_back(sent.call, &receive);
    return;
  } else {
    Reader::require(header.bytes == receive.bytes);
    copy(call.output.data, payload, receive.bytes);
  }
  finish(receive);
}

void Matcher::finish(Operation& operation) {
  pending_.erase(std::find(pending_.begin(), pending_.end(), &operation));
  finished_.push(operation);
}

void Matcher::drop_all() {
  peers_.clear();
  posted_ = {};
  unmatched_.clear();
  for (Operation* operation : std::exchange(pending_, {})) finished_.push(*operation);
}

}  // namespace ringlet::core
