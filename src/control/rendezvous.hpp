// Set-up: every rank sends its peer info to a root, which answers with all the peer infos, or with
// the reason why there will be no communicator. In a second round they say who shares their host.
// The root serves one communicator and plays no part afterwards.
//
// In a large job most ranks then wait at another rank instead: see relay.hpp.
//
// Each of the root's messages is an encoded failure notice, or an empty text and then a body.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <thread>

#include "control/meeting.hpp"
#include "control/roster.hpp"

namespace ringlet::core {

// An enrolled rank that cannot go on sends this, and then a failure notice for all the others.
inline constexpr std::int32_t withdrawal = -1;
// In a large job, a rank's word on the place where the root has told it to wait.
enum class Placing : std::int32_t { attached, unreachable };
// After a fault, how long the root waits for the other ranks, so that they hear of it too.
inline constexpr double root_linger_seconds = 0.75;

// The key in an applicant's greeting. It tells the root which ranks share the root's process, even
// if the root then fails to read their requests.
std::uint64_t applicant_key(int rank);

// Serves on a thread of its own until it has answered.
class RendezvousRoot {
 public:
  RendezvousRoot(Descriptor listener, const Secret& secret, bool is_rank_0 = true,
                 bool encrypted = false);
  // Stops it, unless it was detached.
  ~RendezvousRoot();
  void detach() { thread_.detach(); }

 private:
  class Server;
  std::shared_ptr<Server> server_;
  std::thread thread_;
};

struct Applicant {
  int rank;
  int size;
  Deadline deadline;  // in running time
  // If set, it is asked until the roster comes. An error that it gives fails all ranks' set-up.
  std::function<std::optional<Error>()> reason_to_withdraw = nullptr;
  bool enrolled = false;  // the root knows of it, and so will notice if it fails
};

Roster join_rendezvous(Meeting meeting, Applicant& applicant, const PeerInfo& info);

// For an error of this process, where there is no roster yet to describe the rank.
Error blame_in_set_up(int rank, const Error& error);
// For a rank whose connection has closed.
Error lost_in_set_up(int rank, std::string_view whereabouts);

}  // namespace ringlet::core
