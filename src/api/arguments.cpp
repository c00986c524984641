#include "api/arguments.hpp"

#include <cmath>

#include "base/log.hpp"
#include "runtime/gpu/gpu_rank.hpp"
#include "runtime/gpu/gpus.hpp"

namespace ringlet::core {
namespace {

static_assert(static_cast<int>(Type::float64) == RINGLET_FLOAT64 &&
              static_cast<int>(Type::boolean) == RINGLET_BOOL);
static_assert(static_cast<int>(Op::bit_xor) == RINGLET_BIT_XOR &&
              static_cast<int>(Op::average) == RINGLET_AVERAGE);
static_assert(static_cast<int>(WireFormat::int4) + 1 == RINGLET_WIRE_INT4);

}  // namespace

WireFormat wire_of(const Communicator& communicator, ringlet_wire_t wire,
                   const Signature& signature, std::size_t bytes) {
  std::optional<WireFormat> asked;
  if (wire != RINGLET_WIRE_DEFAULT) asked = static_cast<WireFormat>(wire - 1);
  return choose_wire(asked, communicator.configuration.settings, communicator.size,
                     communicator.layout.hosts, signature, bytes);
}

void Arguments::read_options(const ringlet_options_t* given) {
  Call& call = call_;
  const auto options = read_versioned<ringlet_options_t>(given, RINGLET_OPTIONS_INIT, "options",
                                                         "RINGLET_OPTIONS_INIT");
  call.timeout = read_timeout(options.timeout, call.timeout, "options->timeout");
  call.tag = options.tag;
  call.scale = options.scale;
  call.device_scale = options.device_scale;
  call.stream = options.stream;
  memory_ = options.memory;
  if (static_cast<unsigned>(memory_) > RINGLET_MEMORY_CUDA)
    refuse("options->memory is {}, which is no ringlet_memory_t", static_cast<int>(memory_));
  call.timed_from_wait = (options.flags & RINGLET_TIMED_FROM_WAIT) != 0;
  call.interrupted = options.interrupted;
  call.context = options.context;
  call.residual = options.residual;
  wire_ = options.wire;
  if (static_cast<unsigned>(wire_) > RINGLET_WIRE_INT4)
    refuse("options->wire is {}, which is no ringlet_wire_t", static_cast<int>(wire_));
  if (options.reserved != 0 || options.reserved_2 != 0 || options.flags > RINGLET_TIMED_FROM_WAIT)
    refuse("options sets a field that this release of Ringlet does not have");
  if (options.label == nullptr) return;
  call.label = options.label;
  if (call.label.size() > RINGLET_MAX_LABEL_BYTES) {
    refuse("options->label has {} bytes, but may have at most {}", call.label.size(),
           RINGLET_MAX_LABEL_BYTES);
  }
  call.signature.label = label_hash(call.label);
}

void Arguments::check_scale() const {
  const Type type = call_.signature.type;
  if (!has_options_) refuse("op is premul_sum, which needs options->scale, but options is null");
  const double scale = call_.scale;
  if (!is_float(type) && !(std::abs(scale) <= 0x1p53 && scale == std::trunc(scale))) {
    refuse("options->scale is {}, but for {} must be a whole number of at most 2^53", scale,
           name_of(type));
  }
}

void Arguments::peer(int peer, bool receiving) {
  if (!receiving || peer != RINGLET_ANY_SOURCE) check_rank(peer, size_, "peer");
  if (call_.tag < (receiving ? RINGLET_ANY_TAG : 0)) {
    refuse("options->tag is {}, but must be 0 or more{}", call_.tag,
           receiving ? ", or RINGLET_ANY_TAG" : "");
  }
  call_.peer = peer;
}

std::size_t Arguments::uneven(Side side, const void* data, const std::size_t* counts,
                              const std::size_t* offsets, const char* prefix) {
  if (counts == nullptr) refuse("{}counts is null", prefix);
  std::vector<Block>& blocks = buffer(side).uneven;
  blocks.reserve(size_);
  const std::size_t most = most_bytes / element_;
  std::size_t total = 0;
  std::size_t end = 0;
  for (int rank = 0; rank < size_; ++rank) {
    const std::size_t count = counts[rank];
    if (count > most - total)
      refuse("{}counts[{}] is {}, and the total overflows", prefix, rank, count);
    const std::size_t offset = count == 0 ? 0 : offsets != nullptr ? offsets[rank] : total;
    if (offset > most - count) refuse("{}offsets[{}] is {}, which overflows", prefix, rank, offset);
    blocks.push_back({offset, count});
    total += count;
    end = std::max(end, offset + count);
  }
  attach(side, data, end * element_);
  buffer(side).per_rank = true;
  return total * element_;
}

void Arguments::shared_counts(Side side, const void* data, const std::size_t* counts,
                              const std::size_t* offsets) {
  call_.planned_bytes = uneven(side, data, counts, offsets);
  call_.signature.count = call_.planned_bytes / element_;
}

void Arguments::require_own_count(std::size_t count, const char* name, Side side) const {
  const std::size_t listed = buffer(side).uneven[rank_].count;
  if (count != listed) {
    refuse("{} is {}, but this rank's own block of the {} has {} elements", name, count,
           side_names[side], listed);
  }
}

std::optional<int> Arguments::find_gpu(Gpus* gpus) const {
  const auto place = [](std::optional<int> gpu) {
    return gpu ? fmt::format("on GPU {}", *gpu) : "in host memory";
  };
  if (extents_[input] > 0 || extents_[output] > 0) {
    const Side first = extents_[input] > 0 ? input : output;
    const std::optional<int> gpu = gpus->locate(given_[first]);
    const std::optional<int> other = extents_[output] > 0 && given_[output] != given_[first]
                                         ? gpus->locate(given_[output])
                                         : gpu;
    if (other != gpu)
      refuse("rank {}'s input is {}, but its output is {}", rank_, place(gpu), place(other));
    if (!gpu && memory_ == RINGLET_MEMORY_CUDA)
      refuse("options->memory says CUDA, but the {} ({}) is in host memory", side_names[first],
             given_[first]);
    return gpu;
  }
  const void* hint = given_[input] != nullptr ? given_[input] : given_[output];
  if (const std::optional<int> gpu = hint != nullptr ? gpus->locate(hint) : std::nullopt)
    return gpu;
  if (memory_ == RINGLET_MEMORY_AUTO && (hint != nullptr || call_.stream == nullptr))
    return std::nullopt;
  const GpuRank* known = communicator_.gpu_rank();
  return known != nullptr ? known->device.identity.ordinal : gpus->owner_of(call_.stream);
}

void Arguments::check_device_scale() const {
  const void* scale = call_.device_scale;
  const Type type = call_.signature.type;
  if (call_.signature.op != Op::premul_sum)
    refuse("options->device_scale is not null, but only premul_sum takes a scale");
  if (!call_.on_gpu()) refuse("options->device_scale is not null, but the call is on host memory");
  // Ranks tell each other their scales as doubles, and a kernel cannot refuse a value.
  if (!is_float(type) && element_ == 8)
    refuse("options->device_scale cannot be of {}; use options->scale", name_of(type));
  if (require_gpus().locate(scale) != call_.device)
    refuse("options->device_scale is {}, which is not on GPU {}", scale, call_.device);
  const std::uintptr_t to = address_of(call_.output.data);
  if (address_of(scale) < to + extents_[output] && to < address_of(scale) + element_)
    refuse("options->device_scale is {}, which is inside the output", scale);
}

void Arguments::locate_among_gpus() {
  Gpus* gpus = memory_ == RINGLET_MEMORY_CUDA ? &require_gpus() : communicator_.gpus;
  const std::optional<int> gpu = find_gpu(gpus);
  if (!gpu) return;
  call_.signature.memory = MemoryKind::cuda;
  call_.device = *gpu;
  if (const GpuRank* known = communicator_.gpu_rank()) known->check_device(*gpu);
  if (call_.peer == RINGLET_ANY_SOURCE)
    refuse("peer is RINGLET_ANY_SOURCE, which a call on GPU memory cannot take");
  if (call_.timed_from_wait)
    refuse("options->flags has RINGLET_TIMED_FROM_WAIT, which a call on GPU memory cannot take");
  if (call_.status != nullptr)
    refuse("status is not null, but a call on GPU memory cannot fill it");
}

void Arguments::choose_narrow_wire() {
  const Settings& settings = communicator_.configuration.settings;
  const WireFormat wire = wire_of(communicator_, wire_, call_.signature, call_.planned_bytes);
  call_.signature.wire = wire;
  if (wire == WireFormat::exact) {
    call_.residual = nullptr;
    return;
  }
  if (wire_ != RINGLET_WIRE_DEFAULT) {
    if (settings.deterministic || settings.batch_invariant)
      require_no_fixed_bits(settings, fmt::format("options->wire is {}", name_of(wire)));
  } else if (static std::atomic_flag said; rank_ == 0 && !said.test_and_set()) {
    log(RINGLET_LOG_WARNING,
        "RINGLET_WIRE is {}: sums of 64 KiB and more cross hosts in that format, and are not exact",
        name_of(wire));
  }
  if (call_.residual != nullptr) check_residual();
}

void Arguments::check_residual() const {
  const void* residual = call_.residual;
  const std::uintptr_t begin = address_of(residual);
  const std::size_t bytes = extents_[input] / element_ * sizeof(float);
  if (bytes == 0) return;
  if (begin % alignof(float) != 0)
    refuse("options->residual is {}, which is not aligned for a float", residual);
  for (const Side side : {input, output}) {
    const std::uintptr_t data = address_of(buffer(side).data);
    if (begin < data + extents_[side] && data < begin + bytes)
      refuse("options->residual ({}, {} bytes) overlaps the {}", residual, bytes, side_names[side]);
  }
  if (memory_ == RINGLET_MEMORY_HOST || communicator_.gpus == nullptr) return;
  const std::optional<int> gpu = communicator_.gpus->locate(residual);
  if (gpu != (call_.on_gpu() ? std::optional(call_.device) : std::nullopt))
    refuse("options->residual is {}, which is not in the same memory as the input", residual);
}

// Input blocks may overlap each other. Nothing may overlap an output block.
void Arguments::check_uneven_overlap() const {
  struct Range {
    std::uintptr_t begin;
    std::uintptr_t end;
    Side side;
    int rank;
  };
  std::vector<Range> ranges;
  for (const Side side : {input, output}) {
    const Buffer& blocks = buffer(side);
    for (int rank = 0; rank < size_ && blocks.data != nullptr; ++rank) {
      const bool is_output_too =
          side == input && call_.in_place && (rank == rank_ || call_.output.per_rank);
      const Block block = blocks.block(rank);
      if (is_output_too || block.count == 0 || (!blocks.per_rank && rank != rank_)) continue;
      const std::uintptr_t begin = address_of(blocks.data) + block.offset * element_;
      ranges.push_back({begin, begin + block.count * element_, side, rank});
    }
  }
  std::sort(ranges.begin(), ranges.end(),
            [](auto& left, auto& right) { return left.begin < right.begin; });
  const Range* furthest[2] = {};
  for (const Range& range : ranges) {
    for (const Range* earlier : furthest) {
      if (earlier == nullptr || earlier->end <= range.begin) continue;
      if (earlier->side == input && range.side == input) continue;
      refuse("block {} of the {} ({:#x}) and block {} of the {} ({:#x}) overlap", earlier->rank,
             side_names[earlier->side], earlier->begin, range.rank, side_names[range.side],
             range.begin);
    }
    const Range*& own = furthest[range.side];
    if (own == nullptr || own->end < range.end) own = &range;
  }
}

}  // namespace ringlet::core
