#include "runtime/gpu/straight.hpp"

#include <algorithm>

#include "base/mapping.hpp"

namespace ringlet::core {
namespace {

struct EvenBuffer {
  const DeviceBuffer& buffer;
  Block block(int rank) const { return {buffer.per_rank ? rank * buffer.count : 0, buffer.count}; }
};

// This takes a GPU's thread over a hundred instructions, so the host does it.
Portion portion_of(const WorkItem& work_item, std::size_t piece, int owner) {
  const Cut& cut = work_item.cut;
  Step step;
  step.slice.first = static_cast<std::int16_t>(owner);
  const Stretch stretch =
      cut.locate(step, piece, EvenBuffer{work_item.input}, EvenBuffer{work_item.output});
  const std::size_t start = piece * cut.run * cut.element;
  return {stretch.input_offset - start, stretch.output_offset - start,
          static_cast<std::uint32_t>(stretch.count * cut.element)};
}

}  // namespace

std::optional<Form> form_of(const Algorithm& algorithm, Collective collective, int ranks) {
  if (ranks < 2 || ranks > max_ports) return std::nullopt;
  if (&algorithm == &one_shot_algorithm && collective == Collective::all_reduce)
    return Form::one_shot;
  if (&algorithm != &direct_algorithm) return std::nullopt;
  if (collective == Collective::all_reduce) return Form::two_shot;
  if (collective == Collective::all_gather) return Form::all_gather;
  if (collective == Collective::reduce_scatter) return Form::reduce_scatter;
  return std::nullopt;
}

std::optional<Kernel> straight_kernel(Kernel walker, const WorkItem& work_item) {
  if (walker == Kernel::any || work_item.scaling.scales) return std::nullopt;
  if (is_uneven(work_item.signature.collective)) return std::nullopt;
  // Only a small RINGLET_PIECE_SIZE gives a block several flagged pieces.
  if (!work_item.unflagged && work_item.cut.pieces > work_item.blocks) return std::nullopt;
  const Kernel first = work_item.unflagged ? Kernel::bulk_float32 : Kernel::packets_float32;
  return static_cast<Kernel>(static_cast<int>(first) + static_cast<int>(walker));
}

bool describe_straight(Launch& launch, const WorkItem& work_item, const DevicePlan& plan,
                       std::span<const Wire> wires, int rank) {
  if (!plan.form) return false;
  Straight& straight = launch.straight;
  straight.form = *plan.form;
  straight.rank = rank;
  straight.ranks = static_cast<int>(plan.peers.size()) + 1;
  straight.ring_bytes = round_up(Ring::size(launch.piece_bytes), alignof(Ring));
  const Lane& lane = plan.schedule.lanes[0];
  const auto reducing = std::ranges::find_if(lane, &Step::reduces);
  if (reducing != lane.end()) straight.reducing_step = *reducing;
  for (int owner = 0; owner < straight.ranks; ++owner) {
    straight.portions[0][owner] = portion_of(work_item, 0, owner);
    straight.portions[1][owner] = portion_of(work_item, work_item.cut.pieces - 1, owner);
  }

  const auto bytes_of = [](Ring* ring) { return reinterpret_cast<std::byte*>(ring); };
  for (const int peer : plan.peers) {
    const std::span own =
        wires.subspan(peer * launch.channels + work_item.first_channel, work_item.blocks);
    straight.mine[peer] = bytes_of(own[0].mine);
    straight.theirs[peer] = bytes_of(own[0].theirs);
    for (std::size_t block = 0; block < own.size(); ++block) {
      const std::size_t offset = block * straight.ring_bytes;
      const bool proxied = own[block].flagged_limit == 0;
      if (proxied || bytes_of(own[block].mine) != straight.mine[peer] + offset ||
          bytes_of(own[block].theirs) != straight.theirs[peer] + offset)
        return false;
    }
  }
  return true;
}

}  // namespace ringlet::core
