#include "control/losses.hpp"

#include "base/text.hpp"

namespace ringlet::core {
namespace {

// A host that refuses or closes a connection is still there.
bool shows_life(std::string_view reasons) {
  return reasons.find(system_reason(ECONNREFUSED)) != std::string::npos ||
         reasons.find(connection_closed) != std::string::npos;
}

}  // namespace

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

void report_end(ControlContext& rank, int peer, const Stream::End& end) {
  using Cause = Stream::End::Cause;
  const Roster& roster = rank.roster;
  if (end.cause == Cause::no_path) {
    rank.had_no_path.insert(peer);
    rank.tasks.spawn(report_loss(rank, peer, end.reason));
  }
  if (end.cause == Cause::own_fault) rank.errors.fail_here({RINGLET_ERROR_SYSTEM, end.reason});
  if (end.cause != Cause::damaged) return;
  rank.errors.fail({RINGLET_ERROR_PEER,
                    fmt::format("the network failed between {} and {}: {}", roster.describe(peer),
                                roster.describe(roster.rank), end.reason)});
}

Task<> report_unreachable(ControlContext& rank, int peer, std::string reasons) {
  const Roster& roster = rank.roster;
  const std::vector<int> lost = roster.ranks_on_host_of(peer);
  if (lost.size() > 1 && !roster.shares_host(peer) && !shows_life(reasons)) {
    const bool host_answers = co_await rank.answers(lost[lost[0] == peer ? 1 : 0]);
    if (!host_answers) {
      rank.errors.note_death(
          {RINGLET_ERROR_PEER,
           fmt::format("{} is gone, or cannot be reached from rank {}: {}; {} are on that host",
                       roster.describe(peer), roster.rank, reasons, format_ranks(lost)),
           lost});
    }
  }
  rank.errors.fail_unreachable(peer, reasons);
}

}  // namespace ringlet::core
