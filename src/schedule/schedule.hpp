// A schedule is what one rank does in one collective, for any size.
//
// A call is cut into pieces, and a piece into equal parts. In a call with blocks, each block is cut
// into pieces instead. Every lane runs its steps in order, once per piece, on links of its own.
#pragma once

#include <span>
#include <vector>

#include "base/signature.hpp"
#include "base/step.hpp"

namespace ringlet::core {

using Lane = std::vector<Step>;

struct Schedule {
  std::vector<Lane> lanes;
  // Both are the same on every rank.
  int parts = 1;
  int widest = 1;  // parts in the widest slice
};

// A host has as many rails as the emptiest host has ranks, up to this.
inline constexpr int max_rails = 8;
inline constexpr int one_host[] = {0};

// What a schedule is built for.
struct Shape {
  Collective collective;  // an even one, and not the barrier, which is an empty all_reduce
  int rank;
  int root;                          // 0 if the collective has none
  std::span<const int> order;        // all ranks, with those that are close together side by side
  std::span<const int> host_starts;  // where in `order` each host's ranks begin

  int size() const { return static_cast<int>(order.size()); }
  // Positions count along `order` from the root, and wrap around.
  int position() const { return position_; }
  int at(int position) const { return order[wrap(origin_ + position)]; }
  // The other ranks, starting after this one so that not all turn to the same peer at once.
  std::vector<int> peers() const;

  Shape(Collective collective, int rank, int root, std::span<const int> order,
        std::span<const int> host_starts = one_host);

 private:
  int wrap(int index) const { return (index % size() + size()) % size(); }
  int index_of(int member) const;

  int origin_;
  int position_;
};

// The words that algorithms are written in.

inline constexpr Port own_input{Store::input, true};
inline constexpr Port own_output{Store::output};

constexpr Port peer(int rank, bool raw = false) {
  return {.store = Store::peer, .raw = raw, .peer = static_cast<std::int16_t>(rank)};
}
constexpr Port encoded(Port port) {
  port.encoded = true;
  return port;
}
constexpr Slice part(int first, int width = 1) {
  return {static_cast<std::int16_t>(first), static_cast<std::int16_t>(width)};
}

struct Traits {
  bool completes = false;
  Lend lend = Lend::always;
  int lag = 0;
};

// Appends the steps that reduce any number of inputs into any number of outputs. With more than
// max_ports inputs, partial results pass through the scratch, unrounded. With more than max_ports
// outputs, further steps send from Step::home, so the data must then lie in the call's input or
// output. An own_output must be the first output.
void emit(Lane& lane, Slice slice, const std::vector<Port>& inputs,
          const std::vector<Port>& outputs, Traits traits = {});

// `first`, if given, and then a port for each rank.
std::vector<Port> ports(const std::vector<int>& ranks, std::vector<Port> first = {});

// Every rank's raw contribution, in rank order.
std::vector<Port> contributions(const Shape& shape);

}  // namespace ringlet::core
