// In the set-up of a large job the root serves only a few ranks itself. It sends each later one to
// wait at an earlier one, which relays the root's messages down and the replies up.
#pragma once

#include <list>

#include "control/meeting.hpp"
#include "control/roster.hpp"
#include "net/acceptor.hpp"

namespace ringlet::core {

// Up to this many ranks all wait at the root.
inline constexpr int most_ranks_at_root = 64;
inline constexpr std::size_t relay_fan_out = 8;

// By the order of arrival. Nothing for a rank that waits at the root.
constexpr std::optional<std::size_t> relay_of(std::size_t position) {
  return position < relay_fan_out ? std::nullopt : std::optional(position / relay_fan_out - 1);
}

// A rank's part of the second round.
struct HostClaim {
  std::int32_t rank;
  std::int32_t host;
};

// It names no rank as at fault, because the silent one may be further down.
Error silent_in_set_up(int rank, std::string_view whereabouts);

class Relay {
 public:
  Relay(Reactor& reactor, const Meeting& meeting, int rank, const PeerInfo& info);

  std::uint16_t port() const { return port_of(listener_); }
  // Waits until the relay has listed the caller.
  static Task<Connection> attach(Reactor& reactor, Endpoint relay, Identity identity, int rank,
                                 std::string whereabouts, Deadline deadline);

  // Why set-up cannot go on, if a child has withdrawn or died while it waits for the roster.
  std::optional<Error> complaint() const { return complaint_; }
  // A child that does not take the message will be missed when its reply is due.
  Task<> pass_down(std::string_view message);
  // Those of all ranks below this one. Throws if a child has none to give.
  Task<std::vector<HostClaim>> gather_claims(Deadline deadline);
  // Tells the children of a failure, unless they have heard of one.
  void fail(const Error& error);

 private:
  struct Child {
    Connection connection;
    int rank;
    std::string whereabouts;
    std::optional<std::vector<HostClaim>> claims = std::nullopt;
  };

  Task<> serve(Connection connection);

  Reactor& reactor_;
  Descriptor listener_;
  std::list<Child> children_;
  std::optional<Error> complaint_;
  std::string failure_;  // the message that has told the children of one
  std::list<Task<>> serving_;
  Task<> accepting_;
};

}  // namespace ringlet::core
