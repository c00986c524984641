#include "control/split.hpp"

#include <map>

#include "net/wire.hpp"

namespace ringlet::core {

std::string split_entry(int color, int key, const PeerInfo& info) {
  return Writer().put(color).put(key).put(Secret::random()).put_text(info.encode()).bytes();
}

SplitPart part_of_color(const Roster& parent, const std::vector<std::string>& entries, int color) {
  std::map<std::pair<int, int>, Reader> members;  // by key, then rank in the parent
  for (int rank = 0; rank < parent.size(); ++rank) {
    Reader reader(entries[rank]);
    if (reader.get<int>() != color) continue;
    const int key = reader.get<int>();
    members.emplace(std::pair(key, rank), reader);
  }
  SplitPart part;
  Roster& roster = part.roster;
  for (auto& [place, reader] : members) {
    const std::string salt = Writer().put(reader.get<Secret>()).bytes();
    if (roster.peers.empty()) roster.secret = parent.secret.derive(salt);
    if (place.second == parent.rank) roster.rank = roster.size();
    roster.peers.push_back(PeerInfo::decode(reader.get_text()));
    part.parent_ranks.push_back(place.second);
  }
  return part;
}

}  // namespace ringlet::core
