// Binomial tree and chain, for the collectives with a root. Both are trees over the positions in
// which each subtree is one run of positions, so they share their steps.
#include <bit>
#include <cmath>

#include "schedule/algorithm.hpp"

namespace ringlet::core {
namespace {

struct Subtree {
  int top;
  int end;
};

struct Node {
  int parent;                     // a position; meaningless at the root
  std::vector<Subtree> children;  // the smallest first
};

Schedule build_on(const Shape& shape, const Node& node) {
  const bool is_root = shape.rank == shape.root;
  const Port parent = peer(shape.at(node.parent));
  const Port source = is_root ? own_input : parent;
  const Port sink = is_root ? own_output : parent;
  Lane lane;
  if (shape.collective == Collective::broadcast) {
    std::vector<Port> outputs{own_output};
    for (auto child = node.children.rbegin(); child != node.children.rend(); ++child) {
      outputs.push_back(peer(shape.at(child->top)));
    }
    emit(lane, part(0), {source}, outputs);
    return {{lane}};
  }
  if (shape.collective == Collective::reduce) {
    std::vector<Port> inputs{own_input};
    for (const auto [top, end] : node.children)
      inputs.push_back(peer(shape.at(top), end == top + 1));
    emit(lane, part(0), inputs, {sink}, {.completes = is_root});
    return {{lane}};
  }
  const bool gathers = shape.collective == Collective::gather;
  emit(lane, part(shape.rank), {gathers ? own_input : source}, {gathers ? sink : own_output});
  for (const auto [top, end] : node.children) {
    const Port child = peer(shape.at(top));
    for (int position = top; position < end; ++position) {
      emit(lane, part(shape.at(position)), {gathers ? child : source}, {gathers ? sink : child});
    }
  }
  return {{lane}, shape.size()};
}

Schedule build_binomial(const Shape& shape) {
  const int position = shape.position();
  const int reach = position == 0 ? shape.size() : position & -position;
  Node node{position - reach, {}};
  for (int span = 1; span < reach && position + span < shape.size(); span *= 2) {
    node.children.push_back({position + span, std::min(position + 2 * span, shape.size())});
  }
  return build_on(shape, node);
}

Schedule build_chain(const Shape& shape) {
  const int position = shape.position();
  Node node{position - 1, {}};
  if (position + 1 < shape.size()) node.children.push_back({position + 1, shape.size()});
  return build_on(shape, node);
}

Work work_on(const Load& load, double depth, double children, double children_off_host) {
  if (has_blocks(load.collective)) {
    const double sent = load.bytes + (depth - 1) * std::min(load.block(), load.piece_bytes);
    return {.hops = depth,
            .frames = load.ranks - 1,
            .sent = sent,
            .crossing = sent,
            .fan = children,
            .others = (depth + 1) / 2 / (load.ranks - 1)};  // a block goes about half the depth
  }
  const double filling = (depth - 1) * std::min(load.bytes, load.piece_bytes);
  return {.hops = depth,
          .frames = children,
          .sent = children * load.bytes + filling,
          .crossing = children_off_host * load.bytes + filling,
          .reduced = is_reducing(load.collective) ? (children + 1) * load.bytes : 0,
          .fan = children};
}

Work binomial_work(const Load& load) {
  const double depth = std::ceil(std::log2(load.ranks));
  return work_on(load, depth, depth, std::ceil(std::log2(load.ranks / load.per_host)));
}

Work chain_work(const Load& load) {
  Work work = work_on(load, load.ranks - 1, 1, 1);
  work.scattered = false;
  return work;
}

constexpr unsigned rooted_collectives = collective_bits(
    {Collective::reduce, Collective::broadcast, Collective::gather, Collective::scatter});

}  // namespace

const Algorithm binomial_tree_algorithm{.name = "tree",
                                        .collectives = rooted_collectives,
                                        .build = build_binomial,
                                        .work = binomial_work};

const Algorithm chain_algorithm{
    .name = "chain", .collectives = rooted_collectives, .build = build_chain, .work = chain_work};

}  // namespace ringlet::core
