#include "runtime/host/executor.hpp"

#include "runtime/common/mismatch.hpp"

namespace ringlet::core {
namespace {

// Between these the engine looks for an abort, and at its other calls.
constexpr int steps_per_advance = 16;

// Long enough to be worth timing.
constexpr std::size_t long_copy_bytes = 16 << 10;
// An output this large would push itself out of the cache.
constexpr std::size_t stream_from_bytes = std::size_t{16} << 20;

bool streams_output(const Call& call) {
  if (call.planned_bytes < stream_from_bytes) return false;
  // These have just read each piece that they overwrite, so it is in the cache already.
  const Collective collective = call.signature.collective;
  return !call.in_place || !(is_reducing(collective) || collective == Collective::all_to_all);
}

bool overlap(std::span<const std::byte> left, std::span<const std::byte> right) {
  return !left.empty() && !right.empty() && left.data() < right.data() + right.size() &&
         right.data() < left.data() + left.size();
}

// Whether every page that `inner` touches lies wholly inside `outer`.
bool within_whole_pages(std::span<const std::byte> inner, std::span<const std::byte> outer) {
  const auto page = [](const std::byte* at) {
    return reinterpret_cast<std::uintptr_t>(at) & -page_size();
  };
  return page(inner.data()) >= reinterpret_cast<std::uintptr_t>(outer.data()) &&
         page(inner.data() + inner.size() - 1) < page(outer.data() + outer.size());
}

}  // namespace

Executor::Executor(const Services& services, Links& links, const HostKernels& kernels,
                   std::size_t piece_bytes)
    : roster_(services.roster),
      calls_(services.calls),
      links_(links),
      kernels_(kernels),
      piece_bytes_(piece_bytes),
      stores_(roster_.size()) {}

void Executor::start(Operation& operation, Plan& plan) {
  operation_ = &operation;
  plan_ = &plan;
  cut_ = cut_of(operation.call, plan.schedule, piece_bytes_);
  scaling_ = scaling_of(operation.call, *plan.algorithm, roster_.size());
  streams_ = streams_output(operation.call);
  const int lanes = static_cast<int>(plan.schedule.lanes.size());
  const int copies = cut_.pieces > 1 ? plan.copies : 1;
  lanes_ = lanes * copies;
  passes_ = cut_.pieces + static_cast<std::size_t>(plan.largest_lag) * plan.copies;
  unfinished_lanes_ = 0;
  for (int copy = 0, lane = 0; copy < copies; ++copy) {
    for (const Lane& steps : plan.schedule.lanes) {
      Cursor& cursor = cursors_[lane++];
      cursor.steps = &steps;
      cursor.pass = steps.empty() ? passes_ : copy;
      cursor.step = 0;
      if (!steps.empty()) ++unfinished_lanes_;
    }
  }
  // All at once, so that their handshakes overlap.
  for (int& lane = plan.lanes_with_links; lane < lanes_; ++lane) {
    for (const Step& step : *cursors_[lane].steps)
      step.for_each_peer([&](int peer) { links_.get(peer, lane_channel(lane)); });
  }
}

bool Executor::advance() {
  bool moved = false;
  for (int lane = 0; lane < lanes_; ++lane) moved |= advance_lane(lane);
  if (loans_.empty()) return moved;
  moved |= retire_loans();
  for (const Loan& loan : loans_)
    links_.waits.push_back({loan.link, loan.peer, wants_room, operation_});
  return moved;
}

bool Executor::advance_lane(int lane) {
  Cursor& cursor = cursors_[lane];
  const Lane& steps = *cursor.steps;
  const std::size_t stride = plan_->copies;
  int taken = 0;
  for (; taken < steps_per_advance && cursor.pass < passes_; ++taken) {
    const Step& step = steps[cursor.step];
    const std::size_t piece =
        cursor.pass - step.lag * stride;  // wraps around while the lag has yet to pass
    if (piece < cut_.pieces && !try_step(step, lane, piece)) break;
    if (++cursor.step < steps.size()) continue;
    cursor.step = 0;
    cursor.pass += stride;
    if (cursor.pass >= passes_) --unfinished_lanes_;
  }
  return taken > 0;
}

bool Executor::try_step(const Step& step, int lane, std::size_t piece) {
  const Call& call = operation_->call;
  Move move(step, lane, cut_.locate(step, piece, call.input, call.output));
  if (!move.stretch.exists) return true;
  move.header = header_of(call, cut_, move.stretch);
  if (call.input.data != nullptr) move.input = call.input.data + move.stretch.input_offset;
  if (call.output.data != nullptr && step.outputs[0].store == Store::output) {
    move.output = call.output.data + move.stretch.output_offset;
  }
  if (overwrites_loan(move) || !gather_ports(move)) return false;
  perform(move);
  return true;
}

bool Executor::overwrites_loan(const Move& move) {
  if (move.output == nullptr || loans_.empty()) return false;
  // A step that finds its result already in place writes nothing.
  if (!move.step.reduces() && move.step.home() == Store::input && move.input == move.output)
    return false;
  return std::any_of(loans_.begin(), loans_.end(), [&](const Loan& loan) {
    return overlap(loan.memory, {move.output, move.header.bytes}) &&
           !loan.link->returned(loan.ticket);
  });
}

// Looks at every port even after one has failed: a frame that is taken makes room for its sender.
bool Executor::gather_ports(Move& move) {
  const Step& step = move.step;
  const int channel = lane_channel(move.lane);
  const std::size_t waits_before = links_.waits.size();
  std::span<std::byte> landing;
  if (!step.reduces() && move.output != nullptr) landing = {move.output, move.header.bytes};
  for (int i = 0; i < step.input_count; ++i) {
    if (step.inputs[i].store != Store::peer) continue;
    const int peer = step.inputs[i].peer;
    Link* link = move.sources[i] = links_.get(peer, channel);
    const Frame* frame = move.frames[i] = link != nullptr ? link->receive(landing) : nullptr;
    if (frame == nullptr) {
      links_.waits.push_back({link, peer, wants_frame, operation_});
    } else if (frame->header.signature != move.header.signature ||
               frame->header.bytes != move.header.bytes) {
      reject(move.header, frame->header, peer);
    }
  }
  for (int i = 0; i < step.output_count; ++i) {
    if (step.outputs[i].store != Store::peer) continue;
    const int peer = step.outputs[i].peer;
    Link* link = move.sinks[i] = links_.get(peer, channel);
    if (link == nullptr || !link->has_room(move.header.bytes)) {
      links_.waits.push_back({link, peer, wants_room, operation_});
    }
  }
  return links_.waits.size() == waits_before;
}

void Executor::perform(Move& move) {
  const Step& step = move.step;
  Reduction reduction;
  const std::byte* lent[max_ports];
  for (int i = 0; i < step.output_count; ++i) {
    const Port port = step.outputs[i];
    std::byte* place = move.output;
    if (port.store == Store::scratch) {
      place = scratch(move.lane);
    } else if (port.store == Store::peer) {
      const Outgoing frame = outgoing(move, port);
      place = move.sinks[i]->begin_send(frame);
      lent[i] = frame.lend ? frame.home : nullptr;
    }
    move.places[i] = place;
    if (place != nullptr) reduction.outputs[reduction.output_count++] = place;
  }
  if (move.header.bytes > 0) compute(move, reduction);
  for (int i = 0; i < step.input_count; ++i) {
    if (step.inputs[i].store == Store::peer) release_frame(*move.sources[i], step.inputs[i].peer);
  }
  for (int i = 0; i < step.output_count; ++i) {
    if (step.outputs[i].store != Store::peer) continue;
    if (const Ticket ticket = move.sinks[i]->end_send()) {
      const std::size_t bytes = lent[i] != nullptr ? move.header.bytes : 0;
      loans_.push_back({move.sinks[i], step.outputs[i].peer, ticket, {lent[i], bytes}});
    }
  }
}

Outgoing Executor::outgoing(const Move& move, Port port) const {
  const Call& call = operation_->call;
  Outgoing frame{move.header};
  if (move.header.bytes == 0) return frame;
  const Store home = move.step.home();
  if (home == Store::input) frame.home = move.input;
  if (home == Store::output) frame.home = call.output.data + move.stretch.output_offset;
  frame.lend = move.step.lends(call.in_place);
  frame.answer = port.answer;
  frame.awaits_answer = port.awaits_answer;
  if (port.awaits_answer) {
    std::byte* place = call.output.data + move.stretch.output_offset;
    const std::size_t whole = call.output.count * size_of(call.signature.type);
    if (within_whole_pages({place, move.header.bytes}, {call.output.data, whole})) {
      frame.answer_to = place;
    }
  }
  return frame;
}

void Executor::compute(const Move& move, Reduction& reduction) {
  const Step& step = move.step;
  const Call& call = operation_->call;
  for (int i = 0; i < step.input_count; ++i) {
    const Port port = step.inputs[i];
    const bool remote = port.store == Store::peer;
    reduction.inputs[i] = remote                       ? move.frames[i]->payload
                          : port.store == Store::input ? move.input
                          : port.store == Store::output
                              ? call.output.data + move.stretch.output_offset
                              : scratch(move.lane);
    if (!scaling_.scales || !port.raw || !step.reduces()) continue;
    reduction.scaled |= 1U << i;
    reduction.scales[i] = scaling_.own_factors && remote
                              ? std::bit_cast<double>(move.frames[i]->header.word)
                              : scaling_.factor;
  }
  if (step.input_count == 1 && reduction.scaled == 0) {
    if (move.header.bytes >= long_copy_bytes) return copy_piece(move, reduction.inputs[0]);
    void** end = std::remove(reduction.outputs, reduction.outputs + reduction.output_count,
                             reduction.inputs[0]);
    const int copies = static_cast<int>(end - reduction.outputs);
    if (copies > 0)
      kernels_.copy(reduction.inputs[0], reduction.outputs, copies, move.header.bytes);
    return;
  }
  reduction.count = move.stretch.count;
  reduction.type = call.signature.type;
  reduction.op = call.signature.op;
  reduction.input_count = step.input_count;
  reduction.wide_input = step.inputs[0].store == Store::scratch;
  reduction.wide_output = step.outputs[0].store == Store::scratch;
  if (step.completes) reduction.divisor = scaling_.divisor;
  kernels_.reduce(reduction);
}

// After the first output, the source is in the cache.
void Executor::copy_piece(const Move& move, const void* source) {
  const std::size_t bytes = move.header.bytes;
  for (int i = 0; i < move.step.output_count; ++i) {
    void* const place = move.places[i];
    if (place == nullptr || place == source) continue;
    const auto copy = [&](bool streams) {
      streams ? kernels_.stream(source, place, bytes) : kernels_.copy(source, &place, 1, bytes);
    };
    const Port port = move.step.outputs[i];
    if (port.store != Store::peer) {
      copy(streams_ && port.store == Store::output);
      continue;
    }
    StoreChoice& choice = stores_[port.peer];
    const Clock::time_point start = Clock::now();
    copy(choice.streams());
    const std::chrono::duration<double> taken = Clock::now() - start;
    choice.note(taken.count() / static_cast<double>(bytes));
  }
}

std::byte* Executor::scratch(int lane) {
  Mapping& memory = cursors_[lane].scratch;
  if (memory.data() == nullptr)
    memory = Mapping(piece_bytes_ * accumulator_size(Type::float8_e4m3));
  return memory.data();
}

bool Executor::retire_loans() {
  return std::erase_if(loans_, [](const Loan& loan) { return loan.link->returned(loan.ticket); }) >
         0;
}

void Executor::reject(const FrameHeader& expected, const FrameHeader& got, int peer) const {
  const Mismatch mismatch{roster_.rank, expected.signature, peer, got.signature,
                          operation_->call.label};
  const Error error = collective_mismatch(mismatch, calls_.find(got.signature.call));
  // Only the peer knows its label, or what it called if its frame is of another call.
  if (got.signature.label != expected.signature.label ||
      got.signature.call != expected.signature.call)
    throw Dispute(error, peer);
  throw Verdict(error);
}

}  // namespace ringlet::core
