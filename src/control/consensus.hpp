// Decides one agreement over the control plane, once the communicator has failed. It is Paxos, with
// two changes. The leader waits for every rank that is not lost, and not just for a majority. And
// ranks that are no majority may decide if all the others are known to be dead.
//
// The lowest rank that is not lost leads. It collects the votes (prepare), has every rank store
// the outcome (accept), and then announces it (decide). A later leader must propose what any rank
// has stored, since an earlier one may have announced that to some. Ranks that differ on who is
// lost may lead at once, and then the higher ballot wins.
#pragma once

#include "control/context.hpp"
#include "control/voter.hpp"

namespace ringlet::core {

// How long a rank holds back a provisional response, in case it changes.
inline constexpr double hold_seconds = 0.2;

// On the reactor's thread. It wakes when the reactor is notified with the voter's address.
class Consensus {
 public:
  struct Terms {
    std::uint64_t number = 0;
    std::vector<int> members;  // those that no earlier agreement has lost
    Deadline deadline;         // for a rank's program to come; in running time
    // time_suspended(), when this rank was last sure to be a member.
    Clock::duration suspended_before{};
  };

  Consensus(ControlContext& context, Voter& voter, Terms terms);

  // Ends once the voter has the decision. Throws if this rank must stop.
  Task<> run();

 private:
  enum class Fate {
    present,
    dead,    // its host refuses the call
    left,    // its process lives, but has destroyed the communicator
    silent,  // it may be stopped or cut off, or has given up
    late,    // it answers, but its program did not come in time
  };
  struct Peer {
    Fate fate = Fate::present;
    bool has_answered = false;
    std::optional<Response> response;  // to the latest motion
  };

  Task<> follow();
  Task<> lead();
  Task<> poll(Motion motion);
  Task<> ask(int peer, const std::string& motion);
  Task<std::optional<Response>> call(int peer, const std::string& motion);

  bool is_decided() const { return voter_.decision(terms_.number).has_value(); }
  std::vector<int> members_with(Fate fate) const;
  Ballot rival_ballot() const;
  Decision proposal() const;
  bool may_have_been_excluded() const;
  bool has_quorum() const;
  Error lack_of_quorum() const;

  ControlContext& context_;
  Voter& voter_;
  const Terms terms_;
  const int rank_;
  const double peer_timeout_;
  std::vector<Peer> peers_;
};

}  // namespace ringlet::core
