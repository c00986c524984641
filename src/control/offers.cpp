#include "control/offers.hpp"

#include <algorithm>
#include <atomic>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "transports/shm/shm_link.hpp"

namespace ringlet::core {
namespace {

// One host without RDMA slows every plan to TCP's pace, so the first rank says which.
void warn_of_hosts_without(const Roster& roster, const Transport& transport) {
  std::vector<int> lacking;
  for (int rank = 0; rank < roster.size(); ++rank) {
    if (!roster.peers[rank].offer.has(transport)) lacking.push_back(rank);
  }
  static std::atomic_flag warned;
  if (lacking.empty() || std::ssize(lacking) == roster.size() || warned.test_and_set()) return;
  log(RINGLET_LOG_WARNING,
      "{} cannot use RDMA, though other ranks can, so links to {} take TCP; the first is {}, where "
      "`ringlet doctor` says why",
      format_ranks(lacking), lacking.size() == 1 ? "it" : "them", roster.describe(lacking[0]));
}

}  // namespace

std::vector<const Transport*> own_transports(const Roster& roster, const Settings& settings) {
  if (roster.size() == 1) return {&shm_transport};
  std::vector<const Transport*> own;
  for (const Finding& finding : survey_transports(settings)) {
    if (finding.transport != nullptr) own.push_back(finding.transport);
  }
  return own;
}

std::vector<const Transport*> common_transports(const Roster& roster,
                                                std::vector<const Transport*> own) {
  if (roster.size() == 1) return own;
  std::erase_if(own, [&](const Transport* transport) {
    return !std::ranges::all_of(roster.peers,
                                [&](const PeerInfo& info) { return info.offer.has(*transport); });
  });
  bool one_host = true;
  int lacking = -1;
  for (int rank = roster.size() - 1; rank >= 0; --rank) {
    one_host = one_host && roster.shares_host(rank);
    if (!roster.peers[rank].offer.excuses.empty()) lacking = rank;
  }
  if (lacking < 0 && !one_host && roster.rank == 0) warn_of_hosts_without(roster, {"verbs"});
  if (lacking < 0) return own;
  const std::string lack =
      fmt::format("{} cannot use all that RINGLET_TRANSPORTS names: {}", roster.describe(lacking),
                  roster.peers[lacking].offer.excuses);
  if (std::ranges::none_of(own, [&](const Transport* each) { return one_host || !each->local; }))
    fail(RINGLET_ERROR_SYSTEM, "no transport joins all ranks, because {}", lack);
  if (lacking == roster.rank) log(RINGLET_LOG_WARNING, "{}", lack);
  return own;
}

}  // namespace ringlet::core
