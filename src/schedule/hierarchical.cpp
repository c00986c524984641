// Hierarchical ring and tree. The data is dealt out to rails, and on each host one rank leads each
// rail. Only leaders talk across hosts, each to its own rail's, so data crosses a host's link as if
// the host were one rank. The reduction within a host is fused into the leader's step across hosts.
#include <algorithm>
#include <cmath>

#include "schedule/algorithm.hpp"
#include "schedule/rails.hpp"
#include "schedule/tree_shape.hpp"

namespace ringlet::core {
namespace {

// Each slice has a home host, and goes once around the ring to be reduced there, and once more to
// be handed out. In a call with blocks, a rail carries one block of each host at a time, so a host
// with more ranks than rails needs several trips, called layers.
class RailRing {
 public:
  RailRing(const Rails& rails, Lane& lane, int layer)
      : rails_(rails), lane_(lane), first_(layer * rails.count) {}

  void reduce(bool then_gathers) {
    for (int hop = 1; hop <= rails_.hosts; ++hop) {
      rails_.for_other_leaders([&](int rail, Port leader) {
        if (const auto slice = slice_of(hop, rail)) emit(lane_, *slice, {own_input}, {leader});
      });
      const auto slice = rails_.leads() ? slice_of(hop, rails_.index) : std::nullopt;
      if (!slice) continue;
      std::vector<Port> inputs{own_input};
      const bool lone_sender = hop == 2 && rails_.size_of(rails_.wrap(rails_.host - 1)) == 1;
      if (hop > 1)
        inputs.push_back(peer(rails_.member(rails_.host - 1, rails_.index), lone_sender));
      const bool home = hop == rails_.hosts;
      const Port owner =
          first_ == 0 ? own_output : peer(rails_.member(rails_.host, first_ + rails_.index));
      emit(lane_, *slice, rails_.with_locals(inputs, true),
           !home          ? std::vector{next()}
           : then_gathers ? handed_out(0)
                          : std::vector{owner},
           {.completes = home});
    }
    if (!then_gathers && owns_without_leading())
      emit(lane_, *slice_of(0, rail()), {leader()}, {own_output});
  }

  void gather(bool after_reducing) {
    if (owns_without_leading())
      emit(lane_, *slice_of(0, rail()), {own_input}, {own_output, leader()});
    for (int hop = 0; hop < rails_.hosts; ++hop) {
      const auto slice = rails_.leads() ? slice_of(hop, rails_.index) : std::nullopt;
      if (slice && !(hop == 0 && after_reducing)) {
        const Port source = hop > 0       ? peer(rails_.member(rails_.host - 1, rails_.index))
                            : first_ == 0 ? own_input
                                          : peer(rails_.member(rails_.host, first_ + rails_.index));
        emit(lane_, *slice, {source}, handed_out(hop));
      }
      rails_.for_other_leaders([&](int from, Port other) {
        const auto theirs = slice_of(hop, from);
        if (theirs && !(hop == 0 && owns_without_leading() && from == rail()))
          emit(lane_, *theirs, {other}, {own_output});
      });
    }
  }

 private:
  // The slice on that rail whose home is the host `distance` places behind this one, if it has one.
  std::optional<Slice> slice_of(int distance, int on_rail) const {
    return rails_.slice_of(rails_.host - distance, on_rail, first_);
  }

  std::vector<Port> handed_out(int hop) const {
    std::vector<Port> outputs{own_output};
    if (hop + 1 < rails_.hosts) outputs.push_back(next());
    return rails_.with_locals(outputs, false, hop == 0 ? first_ + rails_.index : -1);
  }

  int rail() const { return rails_.index % rails_.count; }
  bool owns_without_leading() const { return first_ > 0 && rails_.index - rail() == first_; }
  Port leader() const { return peer(rails_.member(rails_.host, rail())); }
  Port next() const { return peer(rails_.member(rails_.host + 1, rails_.index)); }

  const Rails& rails_;
  Lane& lane_;
  int first_;  // the index on its host of the layer's first block
};

Schedule build_ring(const Shape& shape) {
  const Rails rails(shape);
  const bool blocks = has_blocks(shape.collective);
  const bool reduces = shape.collective != Collective::all_gather;
  const bool gathers = shape.collective != Collective::reduce_scatter;
  Lane lane;
  for (int layer = 0; layer * rails.count < (blocks ? rails.fullest : 1); ++layer) {
    RailRing ring(rails, lane, layer);
    if (reduces) ring.reduce(gathers);
    if (gathers) ring.gather(reduces);
  }
  return {{lane}, blocks ? shape.size() : rails.hosts * rails.count};
}

Lane build_tree_lane(const Rails& rails, int tree) {
  const TreeNode node = tree_node(rails.hosts, rails.host, tree);
  const Traits later{.lag = 2 * node.depth};
  const auto slice = [&](int rail) { return part(tree * rails.count + rail); };
  Lane lane;
  rails.for_other_leaders(
      [&](int rail, Port leader) { emit(lane, slice(rail), {own_input}, {leader}); });
  if (rails.leads()) {
    std::vector<Port> inputs = rails.with_locals({own_input}, true);
    std::vector<Port> downward{own_output};
    for (const auto [child, is_leaf] : node.children) {
      inputs.push_back(
          peer(rails.member(child, rails.index), is_leaf && rails.size_of(child) == 1));
      downward.push_back(peer(rails.member(child, rails.index)));
    }
    downward = rails.with_locals(downward);
    if (node.parent) {
      const Port parent = peer(rails.member(*node.parent, rails.index));
      emit(lane, slice(rails.index), inputs, {parent});
      emit(lane, slice(rails.index), {parent}, downward, later);
    } else {
      emit(lane, slice(rails.index), inputs, downward, {.completes = true});
    }
  }
  rails.for_other_leaders(
      [&](int rail, Port leader) { emit(lane, slice(rail), {leader}, {own_output}, later); });
  return lane;
}

Schedule build_tree(const Shape& shape) {
  const Rails rails(shape);
  return {{build_tree_lane(rails, 0), build_tree_lane(rails, 1)}, 2 * rails.count};
}

Work ring_work(const Load& load) {
  const double phases = load.collective == Collective::all_reduce ? 2 : 1;
  const double hops = phases * (load.hosts - 1);
  const double busiest = load.per_host / load.rails;
  return {.hops = hops,
          .frames = hops,
          .sent = phases * busiest * load.bytes,
          .crossing = hops * load.bytes / load.hosts,
          .reduced = is_reducing(load.collective) ? (busiest + 1 / load.rails) * load.bytes : 0,
          .local_frames = phases * load.hosts * load.per_host};
}

// The steps of a call with blocks grow with the ranks times the ranks on a host.
bool ring_fits(const Load& load) { return !has_blocks(load.collective) || load.per_host <= 256; }

Work tree_work(const Load& load) {
  const double hops = 2 * std::floor(std::log2(load.hosts));
  const double busiest = load.per_host / load.rails;
  return {
      .hops = hops,
      .frames = 2 * hops,
      .sent = 2 * busiest * load.bytes,
      .crossing = 2 * load.bytes + hops * std::min(load.bytes / 2, load.rails * load.piece_bytes),
      .reduced = (busiest + 1 / load.rails) * load.bytes,
      .fan = 4,
      .local_frames = 4 * load.per_host};
}

}  // namespace

const Algorithm hierarchical_ring_algorithm{
    .name = "hierarchical_ring",
    .collectives = collective_bits(
        {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter}),
    .build = build_ring,
    .work = ring_work,
    .fits = ring_fits,
    .hierarchical = true};

const Algorithm hierarchical_tree_algorithm{
    .name = "hierarchical_tree",
    .collectives = collective_bits({Collective::all_reduce}),
    .build = build_tree,
    .work = tree_work,
    .hierarchical = true};

}  // namespace ringlet::core
