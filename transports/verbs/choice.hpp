// Which port a link takes, and which addresses on it. Nothing here needs a device.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ringlet::core::verbs {

// Where a port is cabled, if RINGLET_IB_HCA says; -1 where it does not. Ports of different planes
// cannot reach each other, and those of one rail reach each other best.
struct FabricPlace {
  std::int32_t rail = -1;
  std::int32_t plane = -1;
};

// RINGLET_IB_HCA: a list of DEVICE[:PORT[:RAIL[:PLANE]]], where DEVICE is a prefix of names. A
// leading ^ excludes them, and a leading = wants whole names. An empty list takes all.
class PortFilter {
 public:
  explicit PortFilter(std::string_view text);
  bool takes(std::string_view device, int port) const;
  FabricPlace place_of(std::string_view device, int port) const;

 private:
  struct Item {
    std::string device;
    int port;  // -1 stands for all
    FabricPlace place;
  };
  const Item* find(std::string_view device, int port) const;

  bool excludes_ = false;
  bool whole_ = false;
  std::vector<Item> items_;
};

// A NIC sends a packet 8 times, and waits 4.096 us times 2 to this power for each. It is the least
// for which that lasts `seconds`.
std::uint8_t timeout_exponent(double seconds);

enum class GidKind : std::uint32_t { infiniband, roce_v1, roce_v2 };

// An entry of a port's table of addresses. It is sent to the peer.
struct Gid {
  std::array<std::uint8_t, 16> bytes{};
  std::uint32_t index = 0;
  GidKind kind = GidKind::infiniband;

  std::string text() const;
};

// The pairs that could reach each other, most promising first: RoCE v2 before v1, routable before
// link-local, IPv4 before IPv6, and then those that share the longest prefix.
std::vector<std::pair<Gid, Gid>> pair_up(const std::vector<Gid>& dialer,
                                         const std::vector<Gid>& listener);

// What an end tells the other of a port.
struct PortOffer {
  std::string name;
  std::vector<Gid> gids;
  FabricPlace place;
};

struct Route {
  std::uint32_t dialer_port = 0;  // among the offers
  std::uint32_t listener_port = 0;
  Gid from;
  Gid to;
};

// The routes to try, in order. Each end lists its ports best first, and gets its first choice if
// that can be. Otherwise ports of one name are likeliest to be on one rail.
std::vector<Route> plan_routes(const std::vector<PortOffer>& dialer,
                               const std::vector<PortOffer>& listener,
                               const std::function<bool(const Route&)>& is_wanted);

}  // namespace ringlet::core::verbs
