// Runs one collective call at a time on the host: walks its lanes, and gives each step's memory and
// frames to a kernel. It never blocks, and follows the rule that the checker proves safe.
#pragma once

#include "kernels/host/kernels.hpp"
#include "runtime/common/geometry.hpp"
#include "runtime/common/plans.hpp"
#include "runtime/common/services.hpp"
#include "runtime/host/links.hpp"
#include "runtime/host/store_choice.hpp"

namespace ringlet::core {

class Executor {
 public:
  Executor(const Services& services, Links& links, const HostKernels& kernels,
           std::size_t piece_bytes);

  void start(Operation& operation, Plan& plan);
  // For a call of one lane and one piece, whose first steps a Shortcut has taken.
  void skip(std::size_t steps) { cursors_[0].step = steps; }
  // Does a bounded amount of work, and says whether it did any. What it lacks goes in Links::waits.
  bool advance();
  bool finished() const { return unfinished_lanes_ == 0 && loans_.empty(); }

 private:
  struct Cursor {
    const Lane* steps = nullptr;
    std::size_t pass = 0;
    std::size_t step = 0;
    Mapping scratch;  // made on first use
  };

  // A frame that still needs this rank, and the caller's memory that it still reads.
  struct Loan {
    Link* link;
    int peer;
    Ticket ticket;
    std::span<const std::byte> memory;
  };

  // One step on one piece.
  struct Move {
    Move(const Step& step, int lane, Stretch stretch) : step(step), lane(lane), stretch(stretch) {}

    const Step& step;
    int lane;
    Stretch stretch;
    FrameHeader header;
    const std::byte* input = nullptr;
    std::byte* output = nullptr;  // null if the step has no port on the call's output
    Link* sources[max_ports];
    const Frame* frames[max_ports];
    Link* sinks[max_ports];
    void* places[max_ports];  // of each output port, or null
  };

  bool advance_lane(int lane);
  bool try_step(const Step& step, int lane, std::size_t piece);
  bool overwrites_loan(const Move& move);
  bool gather_ports(Move& move);
  void perform(Move& move);
  void compute(const Move& move, Reduction& reduction);
  void copy_piece(const Move& move, const void* source);
  Outgoing outgoing(const Move& move, Port port) const;
  std::byte* scratch(int lane);
  bool retire_loans();
  [[noreturn]] void reject(const FrameHeader& expected, const FrameHeader& got, int peer) const;

  const Roster& roster_;
  const CallSequence& calls_;
  Links& links_;
  const HostKernels& kernels_;
  std::size_t piece_bytes_;

  Operation* operation_ = nullptr;
  const Plan* plan_ = nullptr;
  Cut cut_;
  Scaling scaling_;
  bool streams_ = false;
  std::size_t passes_ = 0;
  int lanes_ = 0;  // copies included
  int unfinished_lanes_ = 0;
  std::array<Cursor, max_lanes> cursors_;
  std::vector<Loan> loans_;
  std::vector<StoreChoice> stores_;  // by peer
};

}  // namespace ringlet::core
