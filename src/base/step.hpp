// One step of a schedule: take the inputs, reduce them in the order given, and put the result in
// every output. A plain struct, so that any executor can walk it.
#pragma once

#include <cstdint>
#include <span>

#include "base/types.hpp"

namespace ringlet::core {

inline constexpr int max_lanes = 2;

enum class Store : std::uint8_t {
  input,    // the step's slice of the call's input
  output,   // the step's slice of the call's output
  scratch,  // one piece of accumulators, private to the lane
  peer,     // one frame on the lane's link to a peer
  payload,  // one encoded payload, private to the lane
};

struct alignas(4) Port {
  Store store = Store::input;
  // An input that is one rank's own contribution, not yet scaled or reduced.
  bool raw : 1 = false;
  // An output that replies to the frame that this step takes from the same peer. A link may write
  // the reply over that frame.
  bool answer : 1 = false;
  // An output whose reply will be stored, unchanged, in this slice of the call's output.
  bool awaits_answer : 1 = false;
  // It holds the call's wire format, and not elements.
  bool encoded : 1 = false;
  std::int16_t peer = -1;
};

// Whether a link may send straight from the call's buffer (Step::home) after the step has ended. A
// later step that overwrites that memory must wait until the peer has read it. That deadlocks if
// the peer reads it only after a later step of the same kind, so such schedules do not lend.
enum class Lend : std::uint8_t { never, unless_in_place, always };

// Consecutive parts of each piece or, in a call with blocks, the one block of rank `first`.
struct Slice {
  std::int16_t first = 0;
  std::int16_t width = 1;
  bool operator==(const Slice&) const = default;
};

struct Step {
  Port inputs[max_ports];
  Port outputs[max_ports];  // only the first may be other than a peer
  Slice slice;
  std::uint8_t input_count = 0;
  std::uint8_t output_count = 0;
  // A lane runs its steps over and over, and in pass p this one works on piece p - lag.
  std::uint8_t lag = 0;
  Lend lend = Lend::always;
  bool completes = false;  // its result holds every rank's contribution for the first time

  constexpr std::span<const Port> input_ports() const { return {inputs, input_count}; }
  constexpr std::span<const Port> output_ports() const { return {outputs, output_count}; }
  template <typename Visitor>
  void for_each_peer(Visitor visit) const {
    for (const auto ports : {input_ports(), output_ports()}) {
      for (const Port port : ports) {
        if (port.store == Store::peer) visit(port.peer);
      }
    }
  }
  constexpr bool reduces() const { return input_count > 1 || completes; }

  // The call's buffer that holds what the step sends unencoded, or Store::peer if none does.
  constexpr Store home() const {
    if (!reduces() && inputs[0].store <= Store::output) return inputs[0].store;
    return outputs[0].store == Store::output ? Store::output : Store::peer;
  }

  constexpr bool lends(bool in_place) const {
    return home() != Store::peer && (lend == Lend::always || (lend != Lend::never && !in_place));
  }
};

}  // namespace ringlet::core
