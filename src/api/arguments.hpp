// Builds a Call from the C API's arguments. Each check refuses with the argument's name and value.
#pragma once

#include "runtime/communicator.hpp"

namespace ringlet::core {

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
  // Finds whether the call is in place, and refuses any other overlap.
  void check_overlap();

 private:
  Buffer& buffer(Side side) const { return side == input ? call_.input : call_.output; }
  void read_options(const ringlet_options_t* given);
  void locate_among(Gpus* gpus);
  void check_device_scale() const;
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
  const void* given_[2] = {};  // even if empty
  std::size_t element_;
  std::size_t extents_[2] = {};  // bytes from each buffer's start to the end of its last block
};

}  // namespace ringlet::core
