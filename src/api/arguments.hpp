// Builds a Call from the C API's arguments. Each check refuses with the argument's name and value.
//
// The checks that every small call passes are inline, so that each entry point keeps only its own.
#pragma once

#include "api/boundary.hpp"
#include "control/meeting.hpp"

namespace ringlet::core {

// The format that a call travels in, if its options say `wire` and its input has `bytes`.
WireFormat wire_of(const Communicator& communicator, ringlet_wire_t wire,
                   const Signature& signature, std::size_t bytes);

class Arguments {
 public:
  Arguments(Call& call, const Communicator& communicator, Collective collective,
            ringlet_type_t type, const ringlet_options_t* options);

  void reduce_by(ringlet_op_t op);
  // Says whether this rank is the root.
  bool root_at(int root);
  // The count that all ranks pass. `blocks` is how many times the call's larger buffer holds it.
  void shared_count(std::size_t count, int blocks);
  void peer(int peer, bool receiving);
  void report_to(ringlet_status_t* status) { call_.status = status; }

  enum Side { input, output };
  // One block.
  void single(Side side, const void* data, std::size_t count);
  // A block of the shared count for each rank.
  void per_rank(Side side, const void* data);
  // Gives the bytes in all blocks. `prefix` is that of the arguments' names, such as "input_".
  std::size_t uneven(Side side, const void* data, const std::size_t* counts,
                     const std::size_t* offsets, const char* prefix = "");
  // Uneven blocks whose counts all ranks pass. Their total goes in the signature, as it picks the
  // plan.
  void shared_counts(Side side, const void* data, const std::size_t* counts,
                     const std::size_t* offsets);
  // For an uneven call that is told this rank's count twice.
  void require_own_count(std::size_t count, const char* name, Side side) const;

  // Finds whether the call is on the host or on a GPU, and on which.
  void locate();
  // Once all else is known.
  void choose_wire() {
    if (wire_ != RINGLET_WIRE_DEFAULT || call_.residual != nullptr ||
        communicator_.configuration.settings.wire != WireFormat::exact) [[unlikely]]
      choose_narrow_wire();
  }
  // Finds whether the call is in place, and refuses any other overlap.
  void check_overlap();

 private:
  static constexpr std::size_t most_bytes = PTRDIFF_MAX;
  static constexpr const char* side_names[] = {"input", "output"};

  static std::uintptr_t address_of(const void* data) {
    return reinterpret_cast<std::uintptr_t>(data);
  }
  Buffer& buffer(Side side) const { return side == input ? call_.input : call_.output; }
  void read_options(const ringlet_options_t* given);
  void check_scale() const;
  void locate_among_gpus();
  void check_device_scale() const;
  void choose_narrow_wire();
  void check_residual() const;
  std::size_t bytes_of(std::size_t count, std::size_t times, const char* name) const;
  void attach(Side side, const void* data, std::size_t bytes);
  std::optional<int> find_gpu(Gpus* gpus) const;
  bool is_in_place() const;
  void check_uneven_overlap() const;

  Call& call_;
  const Communicator& communicator_;
  int rank_;
  int size_;
  bool has_options_;
  ringlet_memory_t memory_ = RINGLET_MEMORY_AUTO;
  ringlet_wire_t wire_ = RINGLET_WIRE_DEFAULT;
  const void* given_[2] = {};  // even if empty
  std::size_t element_;
  std::size_t extents_[2] = {};  // bytes from each buffer's start to the end of its last block
};

inline Arguments::Arguments(Call& call, const Communicator& communicator, Collective collective,
                            ringlet_type_t type, const ringlet_options_t* given)
    : call_(call),
      communicator_(communicator),
      rank_(communicator.rank),
      size_(communicator.size),
      has_options_(given != nullptr),
      element_(element_size(type)) {
  if (element_ == 0) refuse("type is {}, which is no ringlet_type_t", static_cast<int>(type));
  call.signature.collective = collective;
  call.signature.type = static_cast<Type>(type);
  call.timeout = communicator.configuration.settings.timeout;
  if (given != nullptr) read_options(given);
}

inline void Arguments::reduce_by(ringlet_op_t given) {
  const int number = static_cast<int>(given);
  if (number < 0 || number >= op_count) refuse("op is {}, which is no ringlet_op_t", number);
  const Op op = call_.signature.op = static_cast<Op>(number);
  const Type type = call_.signature.type;
  if (!has_op(type, op))
    refuse("op is {}, which the type {} does not have", name_of(op), name_of(type));
  if (op == Op::premul_sum) check_scale();
}

inline bool Arguments::root_at(int root) {
  if (root < 0 || root >= size_) check_rank(root, size_, "root");
  call_.signature.root = static_cast<std::int16_t>(root);
  return root == rank_;
}

inline std::size_t Arguments::bytes_of(std::size_t count, std::size_t times,
                                       const char* name) const {
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(count, times * element_, &bytes) || bytes > most_bytes) {
    refuse("{} is {}, and a buffer of that many {}{} overflows", name, count,
           name_of(call_.signature.type),
           times > 1 ? fmt::format(" for each of {} ranks", times) : "");
  }
  return bytes;
}

inline void Arguments::shared_count(std::size_t count, int blocks) {
  call_.planned_bytes = bytes_of(count, blocks, "count");
  call_.signature.count = call_.input.count = call_.output.count = count;
}

inline void Arguments::attach(Side side, const void* data, std::size_t bytes) {
  given_[side] = data;
  if (bytes == 0) return;
  if (data == nullptr) refuse("{} is null, but must hold {} bytes", side_names[side], bytes);
  if (address_of(data) + bytes < bytes) {
    refuse("{} is {}, and {} bytes from there overflow the address space", side_names[side], data,
           bytes);
  }
  buffer(side).data = static_cast<std::byte*>(const_cast<void*>(data));
  extents_[side] = bytes;
}

inline void Arguments::single(Side side, const void* data, std::size_t count) {
  attach(side, data, bytes_of(count, 1, "count"));
  call_.input.count = call_.output.count = count;
}

inline void Arguments::per_rank(Side side, const void* data) {
  attach(side, data, call_.planned_bytes);
  buffer(side).per_rank = true;
}

inline void Arguments::locate() {
  const bool may_be_on_gpu = memory_ == RINGLET_MEMORY_CUDA ||
                             (memory_ == RINGLET_MEMORY_AUTO && communicator_.gpus != nullptr);
  if (may_be_on_gpu && call_.signature.collective != Collective::barrier) locate_among_gpus();
  if (call_.device_scale != nullptr) check_device_scale();
}

inline bool Arguments::is_in_place() const {
  const Buffer& from = call_.input;
  const Buffer& to = call_.output;
  if (from.per_rank == to.per_rank) return from.data == to.data && from.uneven == to.uneven;
  return from.data + from.block(rank_).offset * element_ ==
         to.data + to.block(rank_).offset * element_;
}

inline void Arguments::check_overlap() {
  const std::uintptr_t from = address_of(call_.input.data);
  const std::uintptr_t to = address_of(call_.output.data);
  const bool meet = from < to + extents_[output] && to < from + extents_[input];
  call_.in_place = meet && is_in_place();
  if (is_uneven(call_.signature.collective)) {
    check_uneven_overlap();
  } else if (meet && !call_.in_place) {
    refuse("input ({}, {} bytes) and output ({}, {} bytes) overlap, and not as in place",
           given_[input], extents_[input], given_[output], extents_[output]);
  }
}

}  // namespace ringlet::core
