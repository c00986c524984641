// How verbs chooses ports and addresses.
#include "transports/verbs/choice.hpp"

#include <arpa/inet.h>
#include <doctest/doctest.h>

#include "base/error.hpp"

using namespace ringlet::core;
using namespace ringlet::core::verbs;

namespace {

// Which of mlx5_1:1, mlx5_1:2, mlx5_10:1 and irdma0:1 the filter takes.
std::string taken_by(const char* text) {
  const PortFilter filter(text);
  std::string marks;
  for (const auto& [device, port] :
       {std::pair{"mlx5_1", 1}, {"mlx5_1", 2}, {"mlx5_10", 1}, {"irdma0", 1}})
    marks += filter.takes(device, port) ? 'y' : '-';
  return marks;
}

// As a RoCE port has them: each address as v1, and then as v2.
std::vector<Gid> table_of(const std::vector<const char*>& addresses) {
  std::vector<Gid> table;
  for (const char* address : addresses) {
    for (const GidKind kind : {GidKind::roce_v1, GidKind::roce_v2}) {
      Gid gid{.index = static_cast<std::uint32_t>(table.size()), .kind = kind};
      REQUIRE_EQ(inet_pton(AF_INET6, address, gid.bytes.data()), 1);
      table.push_back(gid);
    }
  }
  return table;
}

std::string best_of(const std::vector<Gid>& dialer, const std::vector<Gid>& listener) {
  const auto pairs = pair_up(dialer, listener);
  return pairs.empty() ? "" : pairs[0].first.text() + " to " + pairs[0].second.text();
}

}  // namespace

TEST_CASE("RINGLET_IB_HCA takes prefixes, whole names, ports and exclusions") {
  CHECK_EQ(taken_by(""), "yyyy");
  CHECK_EQ(taken_by("mlx5"), "yyy-");
  CHECK_EQ(taken_by("mlx5_1"), "yyy-");
  CHECK_EQ(taken_by("=mlx5_1"), "yy--");
  CHECK_EQ(taken_by("=mlx5_1:2,irdma0"), "-y-y");
  CHECK_EQ(taken_by("mlx5:1"), "y-y-");
  CHECK_EQ(taken_by("^mlx5"), "---y");
  CHECK_EQ(taken_by(" ^=mlx5_1:1, irdma0:1 "), "-yy-");
  for (const char* bad : {"mlx5_0:", "mlx5_0:0", "mlx5_0:one", ":1", "mlx5_0:256"})
    CHECK_THROWS_AS(taken_by(bad), Error);
}

TEST_CASE("RINGLET_IB_HCA takes NCCL's longer form, with a rail and a plane") {
  CHECK_EQ(taken_by("=mlx5_1:2:0:0,irdma0::1"), "-y-y");
  const FabricPlace place = PortFilter("mlx5_0::3:1").place_of("mlx5_0", 2);
  CHECK_EQ(place.rail, 3);
  CHECK_EQ(place.plane, 1);
  for (const char* bad : {"mlx5_0:1:x", "mlx5_0:1:0:0:0", "mlx5_0:1:-1"})
    CHECK_THROWS_AS(taken_by(bad), Error);
}

TEST_CASE("the ends try their first choices, then ports of one name, and never two planes") {
  const std::vector<Gid> gids{Gid()};
  const auto order = [](const std::vector<PortOffer>& dialer,
                        const std::vector<PortOffer>& listener) {
    std::string text;
    for (const Route& route : plan_routes(dialer, listener, [](const Route&) { return true; }))
      text += dialer[route.dialer_port].name + listener[route.listener_port].name + " ";
    return text;
  };
  CHECK_EQ(order({{"a", gids}, {"b", gids}}, {{"b", gids}, {"a", gids}}), "ab aa bb ba ");
  CHECK_EQ(
      order({{"a", gids, {0, 0}}, {"b", gids, {1, 0}}}, {{"c", gids, {1, 0}}, {"d", gids, {0, 1}}}),
      "bc ac ");
}

TEST_CASE("the GIDs that are tried first are RoCE v2, routable, and in one subnet") {
  const auto left = table_of(
      {"fe80::1", "::ffff:172.17.0.1", "::ffff:10.9.0.1", "::ffff:10.1.0.1", "2001:db8::1"});
  CHECK_EQ(best_of(left, table_of({"fe80::2", "::ffff:172.17.0.1", "::ffff:10.1.0.2"})),
           "GID 7 RoCE v2 10.1.0.1 to GID 5 RoCE v2 10.1.0.2");
  CHECK_EQ(best_of(left, table_of({"fe80::2", "2001:db8::2"})),
           "GID 9 RoCE v2 2001:db8::1 to GID 3 RoCE v2 2001:db8::2");
  CHECK_EQ(best_of(left, table_of({"fe80::2"})), "GID 1 RoCE v2 fe80::1 to GID 1 RoCE v2 fe80::2");
  CHECK_EQ(best_of(left, {table_of({"fe80::2"})[0]}),
           "GID 0 RoCE v1 fe80::1 to GID 0 RoCE v1 fe80::2");
  CHECK_EQ(best_of(left, {Gid{.kind = GidKind::infiniband}}), "");
}
