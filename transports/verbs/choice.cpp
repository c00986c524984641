#include "transports/verbs/choice.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

#include "base/error.hpp"
#include "base/text.hpp"
#include "net/address.hpp"

namespace ringlet::core::verbs {
namespace {

// A route that fails takes seconds, so only these many pairs of ports are tried, and only for the
// first of them more than one pair of addresses.
constexpr std::size_t most_port_pairs = 6;
constexpr std::size_t most_address_pairs = 4;

bool is_ipv4(const Gid& gid) { return Address{gid.bytes}.family() == Family::ipv4; }

bool is_link_local(const Gid& gid) {
  const auto& bytes = gid.bytes;
  return is_ipv4(gid) ? bytes[12] == 169 && bytes[13] == 254
                      : bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
}

int common_bits(const Gid& left, const Gid& right) {
  int bits = 0;
  for (std::size_t i = 0; i < left.bytes.size(); ++i) {
    const auto difference = static_cast<std::uint8_t>(left.bytes[i] ^ right.bytes[i]);
    bits += std::countl_zero(difference);
    if (difference != 0) break;
  }
  return bits;
}

}  // namespace

PortFilter::PortFilter(std::string_view text) {
  std::string_view rest = trim(text);
  excludes_ = rest.starts_with('^');
  if (excludes_) rest = trim(rest.substr(1));
  whole_ = rest.starts_with('=');
  if (whole_) rest.remove_prefix(1);
  for (const std::string& item : split_list(rest)) {
    std::string_view fields = item;
    const auto next_field = [&] {
      const std::string_view field = fields.substr(0, fields.find(':'));
      fields.remove_prefix(std::min(fields.size(), field.size() + 1));
      return field;
    };
    const std::string device(next_field());
    bool is_valid = !device.empty() && !item.ends_with(':');
    const auto number = [&](int lowest, int highest) {
      const std::string_view field = next_field();
      const std::int64_t value = field.empty() ? -1 : parse_integer(field).value_or(-1);
      is_valid &= field.empty() || (value >= lowest && value <= highest);
      return static_cast<std::int32_t>(value);
    };
    items_.push_back({device, number(1, 255), {number(0, INT16_MAX), number(0, INT16_MAX)}});
    if (!is_valid || !fields.empty()) {
      refuse("RINGLET_IB_HCA has {}, which is not DEVICE[:PORT[:RAIL[:PLANE]]], with a port from 1",
             quote(item));
    }
  }
}

const PortFilter::Item* PortFilter::find(std::string_view device, int port) const {
  const auto found = std::ranges::find_if(items_, [&](const Item& item) {
    return (whole_ ? device == item.device : device.starts_with(item.device)) &&
           (item.port < 0 || item.port == port);
  });
  return found != items_.end() ? &*found : nullptr;
}

bool PortFilter::takes(std::string_view device, int port) const {
  return items_.empty() || excludes_ == (find(device, port) == nullptr);
}

FabricPlace PortFilter::place_of(std::string_view device, int port) const {
  const Item* item = find(device, port);
  return item != nullptr ? item->place : FabricPlace();
}

std::uint8_t timeout_exponent(double seconds) {
  // The slack keeps a time that was rounded to milliseconds at its own power.
  const double power = std::ceil(std::log2(seconds / (8 * 4.096e-6)) - 1e-3);
  return static_cast<std::uint8_t>(std::clamp(power, 1.0, 31.0));
}

std::string Gid::text() const {
  constexpr const char* kinds[] = {"InfiniBand", "RoCE v1", "RoCE v2"};
  return fmt::format("GID {} {} {}", index, kinds[static_cast<std::uint32_t>(kind) % 3],
                     Address{bytes}.text());
}

std::vector<std::pair<Gid, Gid>> pair_up(const std::vector<Gid>& dialer,
                                         const std::vector<Gid>& listener) {
  std::vector<std::pair<Gid, Gid>> pairs;
  for (const Gid& from : dialer) {
    for (const Gid& to : listener) {
      if (from.kind == to.kind && is_ipv4(from) == is_ipv4(to)) pairs.emplace_back(from, to);
    }
  }
  std::ranges::stable_sort(pairs, {}, [](const std::pair<Gid, Gid>& pair) {
    const auto& [from, to] = pair;
    // Equal addresses are one port, or else a bridge that has the same address on every host.
    const int shared = from.bytes == to.bytes ? -1 : common_bits(from, to);
    return std::tuple(from.kind == GidKind::roce_v1, is_link_local(from) != is_link_local(to),
                      is_link_local(from), !is_ipv4(from), -shared);
  });
  return pairs;
}

std::vector<Route> plan_routes(const std::vector<PortOffer>& dialer,
                               const std::vector<PortOffer>& listener,
                               const std::function<bool(const Route&)>& is_wanted) {
  const auto differ = [](int one, int other) { return one >= 0 && other >= 0 && one != other; };
  std::vector<Route> routes;
  for (std::uint32_t from = 0; from < dialer.size(); ++from) {
    for (std::uint32_t to = 0; to < listener.size(); ++to) {
      const auto pairs = pair_up(dialer[from].gids, listener[to].gids);
      if (pairs.empty() || differ(dialer[from].place.plane, listener[to].place.plane)) continue;
      const Route route{from, to, pairs[0].first, pairs[0].second};
      if (is_wanted(route)) routes.push_back(route);
    }
  }
  std::ranges::stable_sort(routes, {}, [&](const Route& route) {
    const PortOffer& from = dialer[route.dialer_port];
    const PortOffer& to = listener[route.listener_port];
    const std::uint32_t places_down = route.dialer_port + route.listener_port;
    const bool serves_neither = route.dialer_port > 0 && route.listener_port > 0;
    return std::tuple(differ(from.place.rail, to.place.rail), places_down > 0, from.name != to.name,
                      serves_neither, -common_bits(route.from, route.to), places_down);
  });
  if (routes.empty()) return routes;
  routes.resize(std::min(routes.size(), most_port_pairs));
  const Route first = routes[0];
  const auto pairs = pair_up(dialer[first.dialer_port].gids, listener[first.listener_port].gids);
  for (std::size_t i = 1; i < std::min(pairs.size(), most_address_pairs); ++i)
    routes.push_back({first.dialer_port, first.listener_port, pairs[i].first, pairs[i].second});
  return routes;
}

}  // namespace ringlet::core::verbs
