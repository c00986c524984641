// Double binary tree: two trees each reduce half of the data to their root and send it back down.
// A leaf sends and takes half as much as an inner node, so the leaves of one are the inner nodes of
// the other.
#include <cmath>

#include "schedule/algorithm.hpp"
#include "schedule/tree_shape.hpp"

namespace ringlet::core {
namespace {

Lane build_tree(const Shape& shape, int tree) {
  const TreeNode node = tree_node(shape.size(), shape.position(), tree);
  std::vector<Port> inputs{own_input};
  std::vector<Port> downward{own_output};
  for (const auto [child, is_leaf] : node.children) {
    inputs.push_back(peer(shape.at(child), is_leaf));
    downward.push_back(peer(shape.at(child)));
  }

  Lane lane;
  if (node.parent) {
    const Port parent = peer(shape.at(*node.parent));
    emit(lane, part(tree), inputs, {parent});
    // Later pieces keep going up while this one makes its way to the root and back.
    emit(lane, part(tree), {parent}, downward, {.lag = 2 * node.depth});
  } else {
    emit(lane, part(tree), inputs, downward, {.completes = true});
  }
  return lane;
}

Schedule build(const Shape& shape) { return {{build_tree(shape, 0), build_tree(shape, 1)}, 2}; }

Work work(const Load& load) {
  const double hops = 2 * std::floor(std::log2(load.ranks));
  const double sent = 2 * load.bytes + hops * std::min(load.bytes / 2, load.piece_bytes);
  return {.hops = hops,
          .frames = 2 * hops,
          .sent = sent,
          .crossing = std::min(load.per_host, 2.0) * sent,
          .reduced = 1.5 * load.bytes,
          .fan = 4};
}

}  // namespace

const Algorithm double_tree_algorithm{.name = "tree",
                                      .collectives = collective_bits({Collective::all_reduce}),
                                      .build = build,
                                      .work = work};

}  // namespace ringlet::core
