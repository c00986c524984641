#include "control/offers.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "transports/shm/shm_link.hpp"

namespace ringlet::core {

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
