#include "control/losses.hpp"

#include "base/text.hpp"

namespace ringlet::core {

Task<> report_loss(ControlContext& rank, int peer, std::string reason) {
  const Roster& roster = rank.roster;
  std::vector<int> lost(1, peer);
  std::string fate;
  if (reason == connection_closed) {
    const bool alive = co_await rank.answers(peer);
    fate = alive ? fmt::format("is alive, but its connection to rank {} was cut", roster.rank)
                 : "died";
  } else if (reason == malformed_message || roster.shares_host(peer)) {
    fate = fmt::format("is cut off from rank {}: {}", roster.rank, reason);
  } else {
    lost = roster.ranks_on_host_of(peer);
    fate = fmt::format("is cut off: its host has not answered rank {} for {:g} s ({})", roster.rank,
                       roster.peers[roster.rank].peer_timeout, reason);
    if (lost.size() > 1) fate += fmt::format("; {} are on that host", format_ranks(lost));
  }
  rank.errors.note_death(
      {RINGLET_ERROR_PEER, fmt::format("{} {}", roster.describe(peer), fate), lost});
}

}  // namespace ringlet::core
