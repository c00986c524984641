#include "net/interfaces.hpp"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <set>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace ringlet::core {
namespace {

// Such an address means nothing to another host without the name of an interface there.
bool is_link_local_ipv6(const Address& address) {
  return address.bytes[0] == 0xfe && (address.bytes[1] & 0xc0) == 0x80;
}

// Not from /sys, which may show another network namespace.
int megabits_of(const Interface& interface) {
  const Descriptor handle(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ethtool_cmd command{};
  command.cmd = ETHTOOL_GSET;
  ifreq request{};
  std::ranges::copy(interface.name, request.ifr_name);
  request.ifr_data = reinterpret_cast<char*>(&command);
  if (ioctl(handle.get(), SIOCETHTOOL, &request) < 0) return 0;
  return std::max(0, static_cast<int>(ethtool_cmd_speed(&command)));
}

Interface describe(const ifaddrs& entry, const Address& address) {
  Interface interface { .address = address };
  std::string_view(entry.ifa_name).copy(interface.name.data(), interface.name.size() - 1);
  if (address.is_loopback()) return interface;
  const Address mask = Address::of(entry.ifa_netmask).value_or(Address());
  const bool ipv4 = address.family() == Family::ipv4;
  interface.prefix_bits = ipv4 ? 96 : 0;
  for (std::size_t i = ipv4 ? 12 : 0; i < mask.bytes.size(); ++i)
    interface.prefix_bits += std::popcount(mask.bytes[i]);
  interface.megabits = megabits_of(interface);
  return interface;
}

// Lower is better.
auto preference(const Interface& interface) {
  return std::tuple(interface.address.is_loopback(), interface.is_bridge(), -interface.megabits,
                    interface.address.family());
}

}  // namespace

bool Interface::is_bridge() const {
  return filter_takes("docker,virbr,br-,cni", {name.data(), name.size()});
}

bool Interface::shares_subnet(const Interface& other) const {
  for (int bit = 0; bit < prefix_bits && bit < 128; ++bit) {
    if (((address.bytes[bit / 8] ^ other.address.bytes[bit / 8]) & (0x80 >> bit % 8)) != 0)
      return false;
  }
  return prefix_bits == other.prefix_bits;
}

bool filter_takes(std::string_view filter, std::string_view name) {
  filter = trim(filter);
  if (filter.empty()) return true;
  const bool excludes = filter.starts_with('^');
  if (excludes) filter = trim(filter.substr(1));
  const bool whole = filter.starts_with('=');
  if (whole) filter.remove_prefix(1);
  const std::vector<std::string> items = split_list(filter);
  return excludes != std::any_of(items.begin(), items.end(), [&](const std::string& item) {
           return whole ? name == item : name.starts_with(item);
         });
}

std::vector<Interface> local_interfaces(const Settings& settings) {
  ifaddrs* entry = nullptr;
  if (getifaddrs(&entry) < 0) fail_system("list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(entry, freeifaddrs);
  std::vector<Interface> found;
  std::set<std::string> usable;
  for (; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<Address> address = Address::of(entry->ifa_addr, settings.family);
    if (!address || (entry->ifa_flags & IFF_UP) == 0 || is_link_local_ipv6(*address)) continue;
    usable.emplace(entry->ifa_name);
    if (filter_takes(settings.interfaces, entry->ifa_name))
      found.push_back(describe(*entry, *address));
  }
  if (usable.empty()) {
    fail(RINGLET_ERROR_SYSTEM, "no network interface, not even loopback, is up with an address{}",
         settings.family == Family::any ? "" : " of the family in RINGLET_SOCKET_FAMILY");
  }
  if (found.empty()) {
    refuse("RINGLET_SOCKET_IFNAME is {}, which takes none of this host's interfaces: {}",
           quote(settings.interfaces), join({usable.begin(), usable.end()}, ", "));
  }
  std::ranges::stable_sort(found, {}, preference);
  const auto loopback = std::ranges::find_if(found, &Address::is_loopback, &Interface::address);
  if (loopback != found.end()) found.erase(loopback + 1, found.end());
  return found;
}

int total_megabits(const std::vector<Interface>& interfaces) {
  std::set<std::array<char, 16>> fastest;
  for (const Interface& interface : interfaces) {
    if (!interface.is_bridge() && interface.megabits == interfaces[0].megabits)
      fastest.insert(interface.name);
  }
  return fastest.empty() ? 0 : static_cast<int>(fastest.size()) * interfaces[0].megabits;
}

std::vector<Address> local_addresses(const Settings& settings) {
  std::vector<Address> addresses;
  for (const Interface& interface : local_interfaces(settings))
    addresses.push_back(interface.address);
  return addresses;
}

}  // namespace ringlet::core
