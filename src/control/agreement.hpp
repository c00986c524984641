// Gives all of a communicator's survivors one decision: whether they all voted yes, and who is
// lost.
//
// While the communicator works, that takes two small collectives. The first gives each rank the
// outcome, which it stores. The second shows that all have stored it, so that no other outcome can
// be decided any more. If either fails, Consensus takes over from what the ranks have stored.
#pragma once

#include <functional>
#include <future>

#include "control/consensus.hpp"

namespace ringlet::core {

class Agreement {
 public:
  // Each throws if the communicator fails.
  struct Collectives {
    std::function<bool(bool)> all_true;
    std::function<void()> barrier;
  };

  explicit Agreement(ControlContext& context);

  // From any thread but the reactor's. Blocks. Without `collectives`, the communicator must have
  // failed. Once it has thrown, as on a rank that is lost, it always does.
  Decision reach(Vote vote, double timeout, const Collectives* collectives);
  // As of the last decision.
  const std::vector<int>& lost() const { return lost_; }

  // On the reactor's thread.
  Task<> answer(Connection connection, Reader request);

 private:
  void try_unanimously(std::uint64_t number, bool yes, const Collectives& collectives);
  void run_consensus(std::uint64_t number, Deadline deadline);
  Task<> take_part(Consensus::Terms terms, std::shared_ptr<std::promise<void>> outcome);

  ControlContext& context_;
  Voter voter_;
  std::mutex one_at_a_time_;  // guards the rest
  std::vector<int> lost_;
  Clock::duration suspended_before_;  // as the last decided agreement began
};

// For a decision in which only some of the votes had a peer info.
Error agree_against_recover();

}  // namespace ringlet::core
