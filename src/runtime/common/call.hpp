// A call whose arguments have been checked, and the Operation that carries it through the engine.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "base/device.hpp"
#include "base/error.hpp"
#include "base/signature.hpp"

namespace ringlet::core {

struct Buffer {
  std::byte* data = nullptr;
  std::size_t count = 0;      // of its one block, or of each if they are even
  bool per_rank = false;      // has a block for each rank
  std::vector<Block> uneven;  // by rank, if they are not even

  Block block(int rank) const {
    if (!uneven.empty()) return uneven[rank];
    return {per_rank ? rank * count : 0, count};
  }
};

// A collective on GPU memory passes through the engine too, so that ranks can compare it by its
// number. It is only noted there, or announced with a barrier that bears its signature.
enum class Role : std::uint8_t { perform, note, announce };

struct Call {
  Signature signature;  // without its number
  Buffer input;
  Buffer output;
  bool in_place = false;
  std::size_t planned_bytes = 0;  // the size that all ranks know, and choose an algorithm by
  double scale = 1;
  double timeout = 0;
  std::string_view label;

  // Point-to-point calls only.
  int peer = 0;
  std::int64_t tag = 0;
  ringlet_status_t* status = nullptr;

  // Calls on GPU memory only.
  void* stream = nullptr;
  int device = 0;
  Role role = Role::perform;

  Call in_role(Role other) const {
    return {.signature = signature, .timeout = timeout, .label = label, .role = other};
  }
  Collective runs_as() const {
    return role == Role::announce ? Collective::barrier : signature.collective;
  }
  bool on_gpu() const { return signature.memory != MemoryKind::host; }
  bool is_point_to_point() const { return signature.collective >= Collective::send; }
};

// How long an operation has kept its rank waiting, and what has been done about that.
struct StallState {
  Deadline since = never;
  Deadline next_comparison = never;
  bool shown = false;  // to `ringlet status`
  bool warned = false;
  bool condemned = false;  // the control plane is about to fail the communicator
};

struct Operation {
  Call call;

  // The engine's, from submission until it sets `done`. That store releases the call's output and
  // `error`, and is the engine's last touch.
  std::atomic<bool> done{false};
  std::optional<Error> error;
  std::shared_ptr<Operation> keep_alive;  // empty for a blocking call, which lives on its stack
  Operation* next = nullptr;
  StallState stall;
  Deadline began;         // only while tracing
  std::size_t bytes = 0;  // of a point-to-point message, once matched
  std::size_t moved = 0;

  // For a call that outlives the function that made it.
  std::string label_copy;
  std::atomic<bool> started{false};
  std::shared_ptr<DeviceEvent>
      event;  // on a GPU it is complete when this is, not when `done` is set

  static std::shared_ptr<Operation> lasting(Call call) {
    auto operation = std::make_shared<Operation>();
    operation->label_copy = call.label;
    operation->call = std::move(call);
    operation->call.label = operation->label_copy;
    return operation;
  }
};

// First in, first out, and without allocating.
class OperationQueue {
 public:
  bool empty() const { return first_ == nullptr; }
  Operation& front() const { return *first_; }
  void push(Operation& operation) {
    operation.next = nullptr;
    (empty() ? first_ : last_->next) = &operation;
    last_ = &operation;
  }
  Operation& pop() { return *std::exchange(first_, first_->next); }

  // Takes out the first that satisfies `matches`, if any does.
  template <typename Predicate>
  Operation* take(Predicate matches) {
    for (Operation *before = nullptr, *at = first_; at != nullptr; before = at, at = at->next) {
      if (!matches(*at)) continue;
      (before == nullptr ? first_ : before->next) = at->next;
      if (at == last_) last_ = before;
      return at;
    }
    return nullptr;
  }

  template <typename Visitor>
  void for_each(Visitor visit) const {
    for (Operation* at = first_; at != nullptr; at = at->next) visit(*at);
  }

  void move_to(OperationQueue& other) {
    while (!empty()) other.push(pop());
  }

 private:
  Operation* first_ = nullptr;
  Operation* last_ = nullptr;
};

}  // namespace ringlet::core
