#include "schedule/schedule.hpp"

#include <algorithm>
#include <utility>

#include "ringlet/ringlet.h"

namespace ringlet::core {

static_assert(RINGLET_MAX_RANKS <= INT16_MAX,
              "Port, Slice and Cut count ranks and parts in 16 bits");

Shape::Shape(Collective collective, int rank, int root, std::span<const int> order,
             std::span<const int> host_starts)
    : collective(collective),
      rank(rank),
      root(root),
      order(order),
      host_starts(host_starts),
      origin_(is_rooted(collective) ? index_of(root) : 0),
      position_(wrap(index_of(rank) - origin_)) {}

int Shape::index_of(int member) const {
  return static_cast<int>(std::find(order.begin(), order.end(), member) - order.begin());
}

std::vector<int> Shape::peers() const {
  std::vector<int> ranks;
  const int own = position();
  for (int distance = 1; distance < size(); ++distance) ranks.push_back(at(own + distance));
  return ranks;
}

void emit(Lane& lane, Slice slice, const std::vector<Port>& inputs,
          const std::vector<Port>& outputs, Traits traits) {
  Step blank;
  blank.slice = slice;
  blank.lag = static_cast<std::uint8_t>(traits.lag);
  blank.lend = traits.lend;

  Step step = blank;
  for (const Port input : inputs) {
    if (step.input_count == max_ports) {
      step.outputs[step.output_count++] = {Store::scratch};
      lane.push_back(std::exchange(step, blank));
      step.inputs[step.input_count++] = {Store::scratch};
    }
    step.inputs[step.input_count++] = input;
  }
  step.completes = traits.completes;
  for (const Port output : outputs) {
    if (step.output_count == max_ports) {
      lane.push_back(std::exchange(step, blank));
      step.inputs[step.input_count++] = lane.back().home() == Store::input ? own_input : own_output;
    }
    step.outputs[step.output_count++] = output;
  }
  if (step.output_count > 0) lane.push_back(step);
}

std::vector<Port> ports(const std::vector<int>& ranks, std::vector<Port> first) {
  for (const int rank : ranks) first.push_back(peer(rank));
  return first;
}

std::vector<Port> contributions(const Shape& shape) {
  std::vector<Port> inputs;
  inputs.reserve(shape.size());
  for (int rank = 0; rank < shape.size(); ++rank) {
    inputs.push_back(rank == shape.rank ? own_input : peer(rank, true));
  }
  return inputs;
}

}  // namespace ringlet::core
