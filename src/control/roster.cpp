#include "control/roster.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "net/interfaces.hpp"
#include "net/wire.hpp"

namespace ringlet::core {

std::string PeerInfo::encode() const {
  Writer writer;
  writer.put_text(host_name).put(pid).put(placement);
  writer.put_list(endpoint.addresses).put(endpoint.port).put_text(local_name).put_text(settings);
  writer.put(offer.working).put_text(offer.excuses);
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
  return info;
}

std::string PeerInfo::whereabouts() const { return fmt::format("host {}, pid {}", host_name, pid); }

Presence Presence::alone(const Settings& settings) {
  Presence presence;
  presence.info.host_name = host_name();
  presence.info.pid = getpid();
  presence.info.settings = settings.shared_part();
  return presence;
}

Presence Presence::listening(const Settings& settings) {
  Presence presence = alone(settings);
  PeerInfo& info = presence.info;
  info.placement = probe_placement();
  info.offer = Offer::of(settings);
  info.endpoint.addresses = local_addresses(settings);
  presence.tcp = listen_tcp(info.endpoint.addresses, 0);
  info.endpoint.port = port_of(presence.tcp);
  const auto unique = std::bit_cast<std::array<std::uint64_t, 4>>(Secret::random());
  info.local_name = fmt::format("ringlet-{}-{:016x}", info.pid, unique[0]);
  presence.local = listen_local(info.local_name);
  return presence;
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
