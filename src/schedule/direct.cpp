// Direct: rank r owns part or block r, and each goes straight between its owner and the others.
#include "schedule/algorithm.hpp"

namespace ringlet::core {
namespace {

void send_to_owners(Lane& lane, const Shape& shape, bool awaits_answer = false,
                    Lend lend = Lend::always) {
  for (const int owner : shape.peers()) {
    Port port = peer(owner);
    port.awaits_answer = awaits_answer;
    emit(lane, part(owner), {own_input}, {port}, {.lend = lend});
  }
}

// In the order in which the owners turn to this rank.
void receive_from_owners(Lane& lane, const Shape& shape) {
  const std::vector<int> owners = shape.peers();
  for (auto owner = owners.rbegin(); owner != owners.rend(); ++owner) {
    emit(lane, part(*owner), {peer(*owner)}, {own_output});
  }
}

void reduce_own(Lane& lane, const Shape& shape, const std::vector<Port>& outputs) {
  emit(lane, part(shape.rank), contributions(shape), outputs, {.completes = true});
}

// Up to max_ports ranks, one step reduces all contributions, and still holds their frames when it
// has the result. It then writes each reply over the frame, whose cache lines it has just read.
void all_reduce(Lane& lane, const Shape& shape) {
  const bool answers = shape.size() <= max_ports;
  std::vector<Port> outputs = ports(shape.peers(), {own_output});
  for (Port& output : outputs) output.answer = answers && output.store == Store::peer;
  send_to_owners(lane, shape, answers);
  reduce_own(lane, shape, outputs);
  receive_from_owners(lane, shape);
}

Schedule build(const Shape& shape) {
  Lane lane;
  const Slice own = part(shape.rank);
  const bool is_root = shape.rank == shape.root;
  switch (shape.collective) {
    case Collective::all_reduce:
      all_reduce(lane, shape);
      break;
    case Collective::reduce:
      send_to_owners(lane, shape);
      reduce_own(lane, shape, {is_root ? own_output : peer(shape.root)});
      if (is_root) receive_from_owners(lane, shape);
      break;
    case Collective::reduce_scatter:
      send_to_owners(lane, shape);
      reduce_own(lane, shape, {own_output});
      break;
    case Collective::gather:
      emit(lane, own, {own_input}, {is_root ? own_output : peer(shape.root)});
      if (is_root) receive_from_owners(lane, shape);
      break;
    case Collective::scatter:
      if (is_root) send_to_owners(lane, shape);
      emit(lane, own, {is_root ? own_input : peer(shape.root)}, {own_output});
      break;
    case Collective::all_gather:
      emit(lane, own, {own_input}, ports(shape.peers(), {own_output}));
      receive_from_owners(lane, shape);
      break;
    default:
      send_to_owners(lane, shape, false, Lend::unless_in_place);
      emit(lane, own, {own_input}, {own_output});
      receive_from_owners(lane, shape);
  }
  return {{lane}, shape.size()};
}

Work work(const Load& load) {
  const double phases = has_blocks(load.collective) ? 1 : 2;
  const bool only_root_sends = has_blocks(load.collective) && is_rooted(load.collective);
  // The root of a reduce copies parts out, and results in, where a tree's only adds what arrives.
  const double passes = load.collective == Collective::reduce ? 3 : phases;
  return {
      .hops = phases,
      .frames = phases * (load.ranks - 1),
      .sent = passes * (load.ranks - 1) * load.block(),
      .crossing = phases * (only_root_sends ? 1 : load.per_host) * load.off_host() * load.block(),
      .reduced = is_reducing(load.collective) ? load.bytes : 0,
      .fan = load.ranks - 1,
      .fused = load.collective == Collective::all_reduce && load.ranks <= max_ports,
      .others = only_root_sends ? 1 / (load.ranks - 1) : 1,
      // In all_to_all, a GPU's blocks share out the peers.
      .serial_steps = load.collective == Collective::all_to_all ? 0 : phases * (load.ranks - 2)};
}

}  // namespace

const Algorithm direct_algorithm{
    .name = "direct",
    .collectives = collective_bits({Collective::all_reduce, Collective::reduce, Collective::gather,
                                    Collective::scatter, Collective::all_gather,
                                    Collective::reduce_scatter, Collective::all_to_all}),
    .rank_order = true,
    .pairwise = true,
    .build = build,
    .work = work};

}  // namespace ringlet::core
