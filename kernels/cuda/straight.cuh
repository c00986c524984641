// What the straight-line kernels share. Each is a compiled form of `one_shot` or `direct`, for one
// call whose peers are all mapped. It puts the same frames on the same wires as the walker, so each
// rank may choose either kind of kernel without telling the others.
#pragma once

#include "kernels/cuda/finish.cuh"
#include "kernels/step_math.hpp"

namespace ringlet::core::gpu {

// The launch's one call, as a block sees it. All of this is read from the kernel's parameter.
class StraightCall {
 public:
  RINGLET_DEVICE explicit StraightCall(const Launch& launch)
      : launch(launch), work_item(*reinterpret_cast<const WorkItem*>(launch.small_batch)) {}

  RINGLET_DEVICE int rank() const { return launch.straight.rank; }
  RINGLET_DEVICE int ranks() const { return launch.straight.ranks; }
  RINGLET_DEVICE bool is(Form form) const { return launch.straight.form == form; }
  RINGLET_DEVICE bool is_peer(int other) const { return other < ranks() && other != rank(); }
  // How many frames a piece puts on each wire, each way.
  RINGLET_DEVICE std::uint32_t frames() const { return is(Form::two_shot) ? 2 : 1; }

  RINGLET_DEVICE Wire* wire(int peer) const {
    return launch.wires + peer * launch.channels + work_item.first_channel + block_index();
  }
  RINGLET_DEVICE Ring* mine(int peer) const { return ring(launch.straight.mine[peer]); }
  RINGLET_DEVICE Ring* theirs(int peer) const { return ring(launch.straight.theirs[peer]); }

  RINGLET_DEVICE Portion portion(std::size_t piece, int owner) const {
    const Portion& portion = launch.straight.portions[piece + 1 == work_item.cut.pieces][owner];
    const std::size_t start = piece * work_item.cut.run * work_item.cut.element;
    return {start + portion.input_offset, start + portion.output_offset, portion.bytes};
  }
  RINGLET_DEVICE std::byte* input(const Portion& portion) const {
    return work_item.input.data + portion.input_offset;
  }
  RINGLET_DEVICE std::byte* output(const Portion& portion) const {
    return work_item.output.data + portion.output_offset;
  }
  RINGLET_DEVICE SlotHeader header(const Waiter& waiter, const Portion& portion) const {
    return waiter.header(work_item.output.count, portion.bytes);
  }

  // Calls that scale their contributions go to the walker.
  RINGLET_DEVICE void describe(Reduction& reduction) const {
    describe_step(reduction, launch.straight.reducing_step, work_item.signature,
                  {.divisor = work_item.scaling.divisor});
  }

  const Launch& launch;
  const WorkItem& work_item;

 private:
  RINGLET_DEVICE Ring* ring(std::byte* first) const {
    return reinterpret_cast<Ring*>(first + std::size_t{launch.straight.ring_bytes} * block_index());
  }
};

RINGLET_DEVICE Packet* packets_of(Ring* ring, std::uint32_t number) {
  return reinterpret_cast<Packet*>(ring->words[number % ring_slots]);
}
RINGLET_DEVICE Packet to_packet(std::uint32_t number, std::uint64_t data) {
  return {{flagged(number, static_cast<std::uint32_t>(data)), flagged(number, data >> 32)}};
}
RINGLET_DEVICE std::uint64_t data_of(const Packet& packet) {
  return packet.words[1] << 32 | static_cast<std::uint32_t>(packet.words[0]);
}

// The headers and counters of the wire to one peer, which one thread looks after. With `ordered`
// the payloads are in plain memory, so its waits acquire.
template <bool ordered>
class WireEnd {
 public:
  // Without `used` it loads nothing, and must stay unused.
  RINGLET_DEVICE WireEnd(StraightCall call, int peer, bool used) : call_(call), peer_(peer) {
    if (!used) return;
    sent = load(&call.wire(peer)->sent);
    received = load(&call.wire(peer)->received);
  }

  // Pairs with the peer's release of the frame, and of the memory that it lent.
  RINGLET_DEVICE bool await_release(Waiter& waiter, std::uint32_t number) const {
    const std::uint32_t* released = &call_.mine(peer_)->released;
    return waiter.spin_until(peer_, [&] {
      return reached(ordered ? load_acquire(released) : load_relaxed(released), number);
    });
  }
  RINGLET_DEVICE bool await_room(Waiter& waiter, std::uint32_t number) const {
    return await_release(waiter, number - ring_slots);
  }

  // If `ordered`, a fence must come between the payload and this.
  RINGLET_DEVICE void send_header(std::uint32_t number, const SlotHeader& header) const {
    Ring* theirs = call_.theirs(peer_);
    const auto data = same_bits<HeaderData>(header);
    RINGLET_UNROLL
    for (int i = 0; i < header_packets; ++i)
      store_packet(headers_of(theirs, number) + i, to_packet(number, data.at[i]));
    if (!is_refreshed(number)) return;
    RINGLET_NO_UNROLL
    for (std::uint32_t i = ordered ? 0 : (header.bytes + 7) / 8; i < flagged_bytes / 8; ++i)
      store_packet(packets_of(theirs, number) + i, to_packet(number, 0));
  }

  // False if the communicator has failed, as it does here if the frame is not the expected one.
  RINGLET_DEVICE bool receive_header(Waiter& waiter, std::uint32_t number,
                                     const SlotHeader& expected, std::uint64_t& lent) const {
    const Packet* place = headers_of(call_.mine(peer_), number);
    HeaderData data;
    const bool came = waiter.spin_until(peer_, [&] {
      Packet packets[header_packets];
      RINGLET_UNROLL
      for (int i = 0; i < header_packets; ++i) packets[i] = load_packet(place + i);
      // Pairs with the sender's release, which covers every word of the header.
      bool whole = !ordered || load_acquire(&place->words[0]) >> 32 == number;
      RINGLET_UNROLL
      for (int i = 0; i < header_packets; ++i) {
        whole &= packets[i].words[0] >> 32 == number && packets[i].words[1] >> 32 == number;
        data.at[i] = data_of(packets[i]);
      }
      return whole;
    });
    if (!came) return false;
    const auto got = same_bits<SlotHeader>(data);
    lent = got.lent;
    if (got.signature == expected.signature && got.bytes == expected.bytes) return true;
    waiter.report_fault(FaultKind::mismatch, peer_, expected, got);
    return false;
  }

  // If `ordered`, a fence must come between the reading of the payload and this.
  RINGLET_DEVICE void release(std::uint32_t number) const {
    store_relaxed(&call_.theirs(peer_)->released, number);
  }

  RINGLET_DEVICE void save_counters() const {
    store(&call_.wire(peer_)->sent, sent);
    store(&call_.wire(peer_)->received, received);
  }

  std::uint32_t sent = 0;
  std::uint32_t received = 0;

 private:
  static constexpr int header_packets = header_words / 2;
  struct HeaderData {
    std::uint64_t at[header_packets];
  };

  RINGLET_DEVICE static Packet* headers_of(Ring* ring, std::uint32_t number) {
    return reinterpret_cast<Packet*>(ring->headers[number % ring_slots]);
  }

  StraightCall call_;
  int peer_;
};

}  // namespace ringlet::core::gpu
