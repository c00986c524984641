// What one rank has voted, promised, accepted and learnt: an acceptor, in the words of Paxos. It
// does no I/O, and any thread may use it.
//
// No agreement is decided without a rank's vote unless that rank is lost in it. So ranks that still
// count are at most one agreement apart, and only the latest decision need be kept.
#pragma once

#include <mutex>
#include <optional>

#include "base/error.hpp"
#include "control/ballots.hpp"

namespace ringlet::core {

class Voter {
 public:
  // Starts the next agreement, and gives its number. After `stop`, it throws that error.
  std::uint64_t begin(Vote vote);
  Response respond(const Motion& motion);
  // Nothing while that agreement is open. For a rank that is lost, it may be a later one's.
  std::optional<Decision> decision(std::uint64_t number) const;
  void stop(const Error& reason);

 private:
  mutable std::mutex mutex_;
  std::uint64_t begun_ = 0;
  Vote vote_;
  Ballot promised_ = 0;
  Ballot accepted_ballot_ = 0;
  Decision accepted_;
  std::uint64_t decided_number_ = 0;
  Decision decided_;
  std::optional<Error> stopped_;
};

}  // namespace ringlet::core
