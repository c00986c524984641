#include "runtime/host/shortcuts.hpp"

#include "runtime/common/geometry.hpp"

namespace ringlet::core {
namespace {

// This bounds the table's memory, and a longer schedule hides its own set-up.
constexpr std::size_t most_moves = 32;

// The frames of these depend on more than the signature.
bool varies(const Signature& signature) {
  return is_uneven(signature.collective) || signature.collective >= Collective::send ||
         signature.op == Op::premul_sum;
}

Shortcut::Move move_of(const Step& step, const Call& call, const Cut& cut, const Scaling& scaling) {
  const Stretch stretch = cut.locate(step, 0, call.input, call.output);
  Shortcut::Move move{.input_offset = stretch.input_offset, .output_offset = stretch.output_offset};
  move.frame.header = header_of(call, cut, stretch);
  Reduction& reduction = move.reduction;
  reduction.count = stretch.count;
  reduction.type = call.signature.type;
  reduction.op = call.signature.op;
  reduction.input_count = step.input_count;
  reduction.output_count = step.output_count;
  if (step.completes) reduction.divisor = scaling.divisor;
  for (int i = 0; i < step.input_count; ++i) {
    if (!scaling.scales || !step.inputs[i].raw || !step.reduces()) continue;
    reduction.scaled |= 1U << i;
    reduction.scales[i] = scaling.factor;
  }
  move.copies = step.input_count == 1 && reduction.scaled == 0;
  return move;
}

// Two moves of a fixed length, which may overlap, cost less than a call to memcpy.
template <std::size_t length>
void copy_ends(std::byte* to, const std::byte* from, std::size_t bytes) {
  std::memcpy(to, from, length);
  std::memcpy(to + bytes - length, from + bytes - length, length);
}

void copy_short(void* place, const void* source, std::size_t bytes) {
  auto* to = static_cast<std::byte*>(place);
  const auto* from = static_cast<const std::byte*>(source);
  if (bytes >= 4 && bytes < 8) return copy_ends<4>(to, from, bytes);
  if (bytes >= 8 && bytes <= 16) return copy_ends<8>(to, from, bytes);
  std::memcpy(to, from, bytes);
}

}  // namespace

[[gnu::noinline]] void Shortcuts::replace(Shortcut& shortcut, const Call& call) {
  shortcut.plan = nullptr;
  shortcut.is_usable = false;
  if (varies(call.signature)) return;
  Plan& plan = plans_.find(call);
  const Fabric& fabric = plans_.fabric();
  const Lane& steps = plan.schedule.lanes[0];
  const Cut cut = cut_of(call, plan.schedule, fabric.piece_bytes);
  const Scaling scaling = scaling_of(call, *plan.algorithm, static_cast<int>(fabric.order.size()));
  bool usable = plan.schedule.lanes.size() == 1 && cut.pieces == 1 && plan.largest_lag == 0 &&
                steps.size() <= most_moves;
  bool lacks_link = false;
  shortcut.moves.clear();
  for (std::size_t index = 0; usable && index < steps.size(); ++index) {
    const Step& step = steps[index];
    Shortcut::Move& move = shortcut.moves.emplace_back(move_of(step, call, cut, scaling));
    const std::size_t bytes = move.frame.header.bytes;
    for (int i = 0; i < step.input_count; ++i)
      usable &= connect(move.sources[i], step.inputs[i], bytes, lacks_link);
    for (int i = 0; i < step.output_count; ++i)
      usable &= connect(move.sinks[i], step.outputs[i], bytes, lacks_link);
  }
  if (lacks_link) return;
  shortcut.signature = call.signature;
  shortcut.plan = &plan;
  shortcut.is_usable = usable;
}

bool Shortcuts::connect(Shortcut::Move::End& end, Port port, std::size_t bytes, bool& lacks_link) {
  end.is_input = port.store == Store::input;
  if (port.store != Store::peer) return port.store != Store::scratch;
  end.peer = port.peer;
  end.link = links_.get(port.peer, lane_channel(0));
  lacks_link |= end.link == nullptr;
  return end.link != nullptr && end.link->sends_at_once(bytes, port.answer || port.awaits_answer);
}

Shortcuts::Outcome Shortcuts::take(Shortcut::Move& move, const Call& call) {
  Reduction& reduction = move.reduction;
  FrameHeader& header = move.frame.header;
  header.signature.call = call.signature.call;
  const int sources = reduction.input_count;
  const int sinks = reduction.output_count;
  for (int i = 0; i < sources; ++i) {
    const Shortcut::Move::End& end = move.sources[i];
    if (end.link == nullptr) {
      reduction.inputs[i] = end.is_input ? call.input.data + move.input_offset
                                         : call.output.data + move.output_offset;
      continue;
    }
    const Frame* frame = end.link->receive({});
    if (frame == nullptr) return Outcome::waits;
    if (frame->header.signature != header.signature || frame->header.bytes != header.bytes)
      return Outcome::differs;
    reduction.inputs[i] = frame->payload;
  }
  for (int i = 0; i < sinks; ++i) {
    Link* link = move.sinks[i].link;
    if (link != nullptr && !link->has_room(header.bytes)) return Outcome::waits;
  }
  for (int i = 0; i < sinks; ++i) {
    Link* link = move.sinks[i].link;
    void* place =
        link != nullptr ? link->begin_send(move.frame) : call.output.data + move.output_offset;
    reduction.outputs[i] = place;
    if (move.copies && header.bytes > 0 && place != reduction.inputs[0])
      copy_short(place, reduction.inputs[0], header.bytes);
  }
  if (!move.copies && header.bytes > 0) kernels_.reduce(reduction);
  for (int i = 0; i < sources; ++i) {
    if (Link* link = move.sources[i].link) release_frame(*link, move.sources[i].peer);
  }
  for (int i = 0; i < sinks; ++i) {
    if (Link* link = move.sinks[i].link) link->end_send();
  }
  return Outcome::done;
}

}  // namespace ringlet::core
