// What ranks say to each other to reach an agreement over the control plane.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "net/secret.hpp"

namespace ringlet::core {

struct Vote {
  bool yes = false;
  std::string peer_info;  // for a new communicator of the survivors; empty if none is wanted
};

struct Decision {
  bool yes = false;                     // whether every rank that is not lost voted so
  std::vector<int> lost;                // sorted, and with those of all earlier decisions
  std::vector<std::string> peer_infos;  // the others', in order; empty if no vote had one
  Secret salt;                          // for the new communicator's secret

  bool excludes(int rank) const;
};

// Orders the attempts to decide one agreement. No two leaders use the same. 0 is none.
using Ballot = std::uint64_t;
// The attempt over the data plane, which has no leader and needs every rank.
inline constexpr Ballot unanimous_ballot = 1;
Ballot ballot_after(Ballot highest, int leader);

struct Motion {
  // A follower watches its leader. The leader sends the other three, in that order.
  enum class Kind : std::int32_t { watch, prepare, accept, decide };

  Kind kind = Kind::watch;
  std::uint64_t number = 0;  // a communicator's agreements count from 1
  Ballot ballot = 0;
  Decision decision;

  std::string encode() const;
  static Motion decode(std::string_view bytes, int ranks);
};

struct Response {
  enum class Kind : std::int32_t {
    not_begun,  // the rank's program has yet to come to this agreement
    undecided,  // to a watch
    granted,    // to a prepare, with the vote and what it last accepted, or to an accept
    outbid,     // it has promised a higher ballot
    decided,
    stopped,  // it takes no further part
  };

  Kind kind = Kind::not_begun;
  Ballot ballot = 0;
  Decision decision;
  Vote vote;

  // Whether the same motion may get another response later.
  bool is_provisional() const { return kind == Kind::not_begun || kind == Kind::undecided; }

  std::string encode() const;
  static Response decode(std::string_view bytes, int ranks);
};

}  // namespace ringlet::core
