#include "control/roster.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "base/text.hpp"
#include "net/wire.hpp"

namespace ringlet::core {

std::string PeerInfo::encode() const {
  Writer writer;
  writer.put_text(host_name).put(pid).put(placement);
  writer.put_list(endpoint.addresses).put(endpoint.port).put_text(local_name).put_text(settings);
  writer.put(offer.working).put_text(offer.excuses);
  writer.put(key).put(std::bit_cast<std::uint64_t>(peer_timeout));
  writer.put<std::uint8_t>(encrypts ? 1 : 0).put(megabits);
  return writer.bytes();
}

PeerInfo PeerInfo::decode(std::string_view bytes) {
  Reader reader(bytes);
  PeerInfo info;
  info.host_name = reader.get_text();
  info.pid = reader.get<std::int32_t>();
  info.placement = reader.get<Placement>();
  info.endpoint.addresses = reader.get_list<Address>();
  info.endpoint.port = reader.get<std::uint16_t>();
  info.local_name = reader.get_text();
  info.settings = reader.get_text();
  info.offer.working = reader.get<std::uint8_t>();
  info.offer.excuses = reader.get_text();
  info.key = reader.get<std::uint64_t>();
  info.peer_timeout = std::bit_cast<double>(reader.get<std::uint64_t>());
  info.encrypts = reader.get<std::uint8_t>() != 0;
  info.megabits = reader.get_between(0, INT32_MAX);
  return info;
}

std::string PeerInfo::whereabouts() const { return fmt::format("host {}, pid {}", host_name, pid); }

std::vector<int> Roster::ranks_on_host_of(int member) const {
  std::vector<int> ranks;
  for (int other = 0; other < size(); ++other) {
    if (peers[other].placement.host == peers[member].placement.host) ranks.push_back(other);
  }
  return ranks;
}

int Roster::ranks_in_this_process() const {
  int count = 0;
  for (int member = 0; member < size(); ++member) count += shares_process(member) ? 1 : 0;
  return count;
}

std::string Roster::describe(int member) const {
  return fmt::format("rank {} ({})", member, peers[member].whereabouts());
}

void Roster::require_agreement() const {
  const auto same = [&](const PeerInfo& info) { return info.settings == peers[0].settings; };
  if (std::all_of(peers.begin(), peers.end(), same)) return;
  std::map<std::string, std::vector<int>> holders;
  for (int member = 0; member < size(); ++member) {
    for (const std::string& setting : split_list(peers[member].settings)) {
      holders[setting].push_back(member);
    }
  }
  std::vector<std::string> differences;
  std::vector<int> minority;
  for (const auto& [setting, ranks] : holders) {
    if (ranks.size() == peers.size()) continue;
    if (2 * ranks.size() <= peers.size())
      minority.insert(minority.end(), ranks.begin(), ranks.end());
    differences.push_back(fmt::format("{} on {}", setting, format_ranks(ranks)));
  }
  throw Error(RINGLET_ERROR_MISMATCH,
              "ranks differ in settings that all must share: " + join(differences, "; "), minority);
}

Endpoint as_seen(Endpoint endpoint, bool from_same_host) {
  std::vector<Address>& addresses = endpoint.addresses;
  if (from_same_host) {
    std::stable_partition(addresses.begin(), addresses.end(), std::mem_fn(&Address::is_loopback));
  } else {
    std::erase_if(addresses, std::mem_fn(&Address::is_loopback));
  }
  return endpoint;
}

}  // namespace ringlet::core
