#include <algorithm>
#include <cstring>

#include "buckets.hpp"
#include "copy.hpp"
#include "feedback.hpp"
#include "ringlet/monitor.h"
#include "ringlet/ringlet.hpp"

namespace ringlet {
namespace {

enum class Mark : std::uint8_t { awaited, skipped, ready };

[[noreturn]] void misuse(const std::string& message) {
  throw Error(RINGLET_ERROR_INVALID_USAGE, message);
}

std::string describe(const Gradient& gradient) {
  return gradient.name + " is " + ringlet_type_name(gradient.type) + "[" +
         std::to_string(gradient.count) + "]";
}

}  // namespace

struct [[gnu::visibility("hidden")]] Reducer::State {
  ringlet_comm_t comm;
  std::vector<Gradient> gradients;
  ReducerOptions options;
  ddp::Layout layout{gradients, options};
  std::shared_ptr<void> memory = nullptr;
  ringlet_options_t waiting = RINGLET_OPTIONS_INIT;
  ringlet_wire_t wire = RINGLET_WIRE_DEFAULT;
  ddp::Feedback feedback = {};

  // The state of the current pass.
  std::vector<Mark> marks = {};
  std::vector<std::size_t> missing = {};  // by bucket
  std::vector<bool> stale = {};           // by bucket: a slot was added to after it had started
  std::size_t started = 0;
  std::vector<Request> requests = {};

  std::byte* at(std::size_t offset) const { return static_cast<std::byte*>(memory.get()) + offset; }

  std::string label(const std::string& what) const {
    return (options.model.substr(0, 100) + ", " + what).substr(0, RINGLET_MAX_LABEL_BYTES);
  }

  // A blocking all_reduce of host memory, in place.
  void agree(Output values, ringlet_op_t op, const std::string& what) const {
    const std::string text = label(what);
    ringlet_options_t call = waiting;
    call.label = text.c_str();
    call.memory = RINGLET_MEMORY_HOST;
    check(ringlet_all_reduce(comm, values.data, values.data, values.count, values.type, op, &call,
                             nullptr));
  }

  // Where the ranks' gradients differ, each rank makes a call labelled with its own description,
  // so that the mismatch error shows both.
  void require_same_gradients() const {
    std::vector<std::uint64_t> bounds;
    for (const Gradient& gradient : gradients) {
      const std::uint64_t shape = gradient.count << 8 | gradient.type;
      bounds.insert(bounds.end(), {shape, ~shape});
    }
    agree(bounds, RINGLET_MAX,
          std::to_string(gradients.size()) + " gradients in buckets of " +
              std::to_string(options.first_bucket_bytes) + " and " +
              std::to_string(options.bucket_bytes) + " bytes");
    for (std::size_t index = 0; index < gradients.size(); ++index) {
      if (bounds[2 * index] != ~bounds[2 * index + 1])
        agree(std::span(bounds).first(1), RINGLET_MAX, describe(gradients[index]));
    }
  }

  // For a report of a NaN. Another reducer may have used the label since this one's last pass.
  void name_gradients(std::size_t bucket, const std::string& text) const {
    std::vector<ringlet_tensor_name_t> names;
    for (std::size_t index = 0; index < gradients.size(); ++index) {
      if (layout.slots[index].bucket != bucket) continue;
      const Gradient& gradient = gradients[index];
      const std::size_t offset = layout.slots[index].offset - layout.buckets[bucket].offset;
      names.push_back(
          {gradient.name.c_str(), offset / ringlet_type_size(gradient.type), gradient.count});
    }
    check(ringlet_comm_name_tensors(comm, text.c_str(), names.data(), names.size()));
  }

  // A bucket that starts `again` holds what all ranks gave it before, and its label says so.
  void start(std::size_t index, bool again = false) {
    const ddp::Layout::Bucket& bucket = layout.buckets[index];
    const std::string text =
        label("bucket " + std::to_string(index + 1) + " of " +
              std::to_string(layout.buckets.size()) + (again ? ", averaged again" : ""));
    if (ringlet_comm_check_setting(comm, RINGLET_CHECK_FINITE) > 0) name_gradients(index, text);
    ringlet_options_t call = waiting;
    call.label = text.c_str();
    call.memory = options.gpu ? RINGLET_MEMORY_CUDA : RINGLET_MEMORY_HOST;
    call.wire = wire;
    call.residual = feedback.of_bucket(index);
    if (options.gpu) call.stream = options.gpu->fork();
    Request::fill(options.gpu ? nullptr : &requests.emplace_back(),
                  [&](ringlet_request_t* request) {
                    return ringlet_all_reduce(comm, at(bucket.offset), at(bucket.offset),
                                              bucket.bytes / ringlet_type_size(bucket.type),
                                              bucket.type, RINGLET_AVERAGE, &call, request);
                  });
  }

  void await_buckets() {
    // Calls end in order, so waiting for the last one first leaves none running after an error.
    const std::vector<Request> pending = std::exchange(requests, {});
    for (auto request = pending.rbegin(); request != pending.rend(); ++request) request->wait();
    if (options.gpu && options.gpu->join && started > 0) options.gpu->join();
  }

  std::size_t bucket_of(std::size_t index) const {
    if (index >= gradients.size()) {
      misuse("there is no gradient " + std::to_string(index) + " among " +
             std::to_string(gradients.size()));
    }
    return layout.slots[index].bucket;
  }

  void require_awaited(std::size_t index) const {
    bucket_of(index);
    if (marks[index] != Mark::awaited)
      misuse("the gradient " + gradients[index].name + " is ready twice; reopen it in between");
  }

  void mark(std::size_t index, Mark how) {
    require_awaited(index);
    marks[index] = how;
    --missing[bucket_of(index)];
    while (started < missing.size() && missing[started] == 0) start(started++);
  }

  Output padding(std::size_t index) const {
    const bool is_narrow = feedback.of_bucket(bucket_of(index)) != nullptr;
    const ddp::Layout::Slot& slot = layout.slots[index];
    const Gradient& gradient = gradients[index];
    const std::size_t size = ringlet_type_size(gradient.type);
    return {at(slot.offset + gradient.count * size),
            is_narrow ? slot.bytes / size - gradient.count : 0, gradient.type};
  }

  void zero_padding() const {
    for (std::size_t index = 0; index < gradients.size(); ++index) {
      const Output gap = padding(index);
      std::memset(gap.data, 0, gap.count * ringlet_type_size(gap.type));
    }
  }

  void begin_pass() {
    marks.assign(gradients.size(), Mark::awaited);
    stale.assign(layout.buckets.size(), false);
    missing.clear();
    for (const ddp::Layout::Bucket& bucket : layout.buckets) missing.push_back(bucket.gradients);
    started = 0;
  }
};

Reducer::Reducer(ringlet_comm_t comm, const std::vector<Gradient>& gradients,
                 const ReducerOptions& options)
    : state_(new State{comm, gradients, options}) {
  if (options.gpu && !options.gpu->fork) misuse("options.gpu->fork is empty");
  state_->require_same_gradients();
  const std::size_t bytes = std::max<std::size_t>(state_->layout.bytes, 1);
  void* memory = nullptr;
  check(options.gpu ? ringlet_mem_alloc_cuda(options.gpu->device, bytes, &memory)
                    : ringlet_mem_alloc(bytes, &memory));
  state_->memory.reset(memory, ringlet_mem_free);
  set_wire(RINGLET_WIRE_DEFAULT);
  if (options.gpu) check(ringlet_comm_register(comm, memory, bytes));
  state_->begin_pass();
}

Reducer::~Reducer() {
  try {
    state_->await_buckets();
  } catch (const std::exception&) {
    // It has stuck to the communicator, where the next call finds it.
  }
  if (state_->options.gpu) ringlet_comm_withdraw(state_->comm, state_->memory.get());
}

Output Reducer::slot(std::size_t index) const {
  state_->bucket_of(index);
  const Gradient& gradient = state_->gradients[index];
  return {state_->at(state_->layout.slots[index].offset), gradient.count, gradient.type};
}

std::shared_ptr<void> Reducer::memory() const { return state_->memory; }
std::size_t Reducer::bucket_count() const { return state_->layout.buckets.size(); }

void Reducer::set_waiting(double timeout, int (*interrupted)(void*), void* context) {
  state_->waiting.timeout = timeout;
  state_->waiting.interrupted = interrupted;
  state_->waiting.context = context;
}

void Reducer::set_wire(ringlet_wire_t wire) {
  State& state = *state_;
  if (has_started()) misuse("the wire format cannot change during a pass");
  state.feedback = {state.comm, state.layout, wire,
                    state.options.gpu ? state.options.gpu->device : -1};
  state.wire = wire;
}

Output Reducer::residual(std::size_t index) const {
  const State& state = *state_;
  const std::size_t bucket = state.bucket_of(index);
  const Gradient& gradient = state.gradients[index];
  float* const first = state.feedback.of_bucket(bucket);
  if (first == nullptr) return {first, 0, RINGLET_FLOAT32};
  const std::size_t offset = state.layout.slots[index].offset - state.layout.buckets[bucket].offset;
  return {first + offset / ringlet_type_size(gradient.type), gradient.count, RINGLET_FLOAT32};
}

std::shared_ptr<void> Reducer::residual_memory() const { return state_->feedback.memory(); }
Output Reducer::padding(std::size_t index) const { return state_->padding(index); }

void Reducer::ready(std::size_t index) { state_->mark(index, Mark::ready); }
void Reducer::skip(std::size_t index) { state_->mark(index, Mark::skipped); }

void Reducer::ready(std::size_t index, Input gradient) {
  if (state_->options.gpu) misuse("on a GPU the framework copies a gradient into its slot");
  state_->require_awaited(index);
  const Output place = slot(index);
  gradient.require(state_->gradients[index].name.c_str(), place.type, place.count);
  ddp::copy_to_slot(place.data, gradient.data, place.count * ringlet_type_size(place.type),
                    state_->layout.bytes);
  ready(index);
}

// All ranks hold the same average so far, so averaging it again, with what any rank adds to it,
// gives the average of the totals.
bool Reducer::reopen(std::size_t index) {
  State& state = *state_;
  const std::size_t bucket = state.bucket_of(index);
  if (std::exchange(state.marks[index], Mark::awaited) != Mark::awaited) ++state.missing[bucket];
  if (bucket >= state.started) return false;
  state.await_buckets();
  state.stale[bucket] = true;
  return true;
}

bool Reducer::has_started() const { return state_->started > 0; }

std::vector<bool> Reducer::finish() {
  std::vector<std::uint8_t> none;
  return finish(none);
}

std::vector<bool> Reducer::finish(std::vector<std::uint8_t>& notes) {
  State& state = *state_;
  std::vector<std::uint8_t> flags;
  for (std::size_t index = 0; index < state.marks.size(); ++index) {
    if (state.marks[index] == Mark::awaited)
      misuse("the gradient " + state.gradients[index].name + " is neither ready nor skipped");
    flags.push_back(state.marks[index] == Mark::ready);
  }
  flags.insert(flags.end(), state.stale.begin(), state.stale.end());
  flags.insert(flags.end(), notes.begin(), notes.end());
  state.agree(flags, RINGLET_BIT_OR, "the end of a backward pass");
  std::copy(flags.end() - std::ssize(notes), flags.end(), notes.begin());
  for (std::size_t bucket = 0; bucket < state.stale.size(); ++bucket) {
    if (flags[state.marks.size() + bucket] != 0) state.start(bucket, true);
  }
  reset();
  if (!state.options.gpu) state.feedback.drop_if_overflowed(state.layout, state.at(0));
  return {flags.begin(), flags.begin() + std::ssize(state.marks)};
}

void Reducer::reset() {
  try {
    state_->await_buckets();
  } catch (...) {
    state_->begin_pass();  // so that the next pass reports this error, and not a misuse
    throw;
  }
  if (!state_->options.gpu && state_->feedback.memory()) state_->zero_padding();
  state_->begin_pass();
}

}  // namespace ringlet
