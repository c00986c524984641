// Averages a model's gradients over the ranks while its backward pass goes on. For any framework;
// link with ringlet-ddp.
//
// Each gradient has a slot in a bucket of mappable memory. In a pass, the framework computes a
// gradient in its slot or has it copied there, and says that it is ready. Buckets start in order,
// each once it is full. After `finish` every slot holds the average, with the same bits on all
// ranks.
//
// One thread at a time may use a Reducer. All functions throw ringlet::Error.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ringlet/memory.hpp"

namespace ringlet {

struct Gradient {
  std::string name;  // for messages, such as that of RINGLET_CHECK=finite
  std::size_t count = 0;
  ringlet_type_t type = RINGLET_FLOAT32;
};

// Where a Reducer's work goes on a GPU.
struct GpuStreams {
  int device = 0;
  // Gives the stream for a bucket, having made it wait for the gradients that are ready.
  std::function<void*()> fork;
  // Makes the framework's stream wait for that one. It may be empty if they are the same.
  std::function<void()> join = nullptr;
};

struct ReducerOptions {
  // In the label of every call, so that ranks in different models' passes get an error.
  std::string model = "model";
  std::size_t bucket_bytes = std::size_t{25} << 20;
  // Small, so that communication starts early.
  std::size_t first_bucket_bytes = std::size_t{1} << 20;
  std::optional<GpuStreams> gpu = std::nullopt;
};

class RINGLET_API Reducer {
 public:
  // Collective. List the gradients in about the order in which they become ready; ranks whose lists
  // differ get an error that shows where. The communicator must outlive the Reducer.
  Reducer(ringlet_comm_t comm, const std::vector<Gradient>& gradients,
          const ReducerOptions& options = {});
  Reducer(const Reducer&) = delete;
  ~Reducer();

  // Zeroed at first. It is Ringlet's from `ready` until `reopen` or `finish`.
  Output slot(std::size_t index) const;
  // Keeps the slots' memory beyond the Reducer's life.
  std::shared_ptr<void> memory() const;
  std::size_t bucket_count() const;

  // For its later calls, with the meanings that they have in ringlet_options_t.
  void set_waiting(double timeout, int (*interrupted)(void*) = nullptr, void* context = nullptr);

  // The format that the buckets travel in, as in ringlet_options_t. All ranks set the same, between
  // passes. It starts the residuals afresh. On a GPU it allocates, and so may wait for kernels.
  void set_wire(ringlet_wire_t wire);
  // What this rank rounded away from the gradient, which the next pass adds to it. It is float32,
  // and empty if the gradient travels exactly. Between passes a checkpoint may read or write it.
  // After a pass with an average that is not finite, all residuals must become zero. On the host
  // `finish` sees to that, and on a GPU the framework does.
  Output residual(std::size_t index) const;
  // Keeps the residuals' memory beyond the Reducer's life, or the next `set_wire`.
  std::shared_ptr<void> residual_memory() const;
  // The padding after the slot, if the gradient travels narrow. A format may round it together with
  // the gradient's last elements, and then makes it NaN if one of those is not finite. It must be
  // zero again before the next pass. On the host the Reducer sees to that, and on a GPU the
  // framework does.
  Output padding(std::size_t index) const;

  // The slot holds this rank's gradient.
  void ready(std::size_t index);
  // On the host only: copies it there first.
  void ready(std::size_t index, Input gradient);
  // This rank has no such gradient in this pass, and its slot holds zeros.
  void skip(std::size_t index);
  // Takes a slot back, to add more to it before it is ready again. True if its bucket had started:
  // the slot then holds the average so far, and `finish` averages that bucket once more.
  bool reopen(std::size_t index);

  // Collective. Ends the pass, in which every gradient must be ready or skipped. Tells for each
  // whether any rank had it.
  std::vector<bool> finish();
  // The same. In the same call, `notes` becomes the bitwise OR of all ranks' notes.
  std::vector<bool> finish(std::vector<std::uint8_t>& notes);
  // Whether any bucket of this pass has started.
  bool has_started() const;
  // Forgets a pass that the framework could not end. All ranks must have come equally far.
  void reset();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ringlet
