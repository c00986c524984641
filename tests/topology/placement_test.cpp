#include "topology/placement.hpp"

#include <doctest/doctest.h>

#include <array>
#include <future>

#include "topology/probe.hpp"
#include "topology/synthetic.hpp"

namespace ringlet::core {
namespace {

using Place = std::array<int, 3>;

// Processors 0-15: a package has 8, a NUMA node 4, an L3 cache 4 and an L2 cache 2.
const Machine& machine() {
  static const Machine machine = synthetic_machine("package:2 numa:2 l3:1 l2:2 core:2 pu:1");
  return machine;
}

Place place_of(const Placement& at) { return {at.package, at.numa_node, at.shared_cache}; }

Placement on_host(std::uint64_t host, const Processors& allowed, std::uint32_t quota = 0) {
  Placement placement = place_on(machine(), allowed);
  placement.host = host;
  placement.cpu_quota = quota;
  return placement;
}

double crowding(const std::vector<Placement>& ranks) { return lay_out(ranks).crowding.at(0); }

TEST_CASE("a rank is in the parts that hold all its processors") {
  CHECK(place_of(place_on(machine(), {13})) == Place{1, 3, 3});
  CHECK(place_of(place_on(machine(), {4, 7})) == Place{0, 1, 1});
  CHECK(place_of(place_on(machine(), {8, 12})) == Place{1, -1, -1});
  CHECK(place_of(place_on(machine(), {7, 8})) == Place{-1, -1, -1});
}

TEST_CASE("without a probe a rank still has its processors, modulo 1024") {
  const Placement placement = place_on(Machine(), {1, 64, 1027});
  CHECK(place_of(placement) == Place{-1, -1, -1});
  CHECK(placement.cpus[0] == 0b1010);
  CHECK(placement.cpus[1] == 1);
}

TEST_CASE("hosts count in the order of their ranks, and near ranks are ordered together") {
  const std::vector ranks = {on_host(9, {12}), on_host(5, {0}), on_host(9, {0}), on_host(9, {13}),
                             on_host(5, {1}),  on_host(9, {4}), on_host(7, {0})};
  const Layout layout = lay_out(ranks);
  CHECK(layout.host_of == std::vector{0, 1, 0, 0, 1, 0, 2});
  CHECK(layout.order == std::vector{2, 5, 0, 3, 1, 4, 6});
  CHECK(layout.hosts == 3);
  CHECK(layout.most_on_a_host == 4);
  CHECK(layout.crowding == std::vector{1.0, 1.0, 1.0});
}

TEST_CASE("crowding follows the bindings and the quota") {
  const Processors four = {0, 1, 2, 3};
  CHECK(crowding(std::vector(2, on_host(1, four))) == 0.5);
  CHECK(crowding(std::vector(8, on_host(1, four))) == 2);
  CHECK(crowding(std::vector(4, on_host(1, four, 1))) == 4);
  CHECK(crowding({on_host(1, {5}), on_host(1, {5}), on_host(1, four)}) == 2);
}

TEST_CASE("the largest job is laid out") {
  std::vector<Placement> ranks(16384);
  for (int rank = 0; rank < 16384; ++rank) ranks[rank] = on_host(rank % 2048, {rank / 2048});
  const Layout layout = lay_out(ranks);
  CHECK(layout.hosts == 2048);
  CHECK(layout.most_on_a_host == 8);
  CHECK(layout.order[9] == 2049);
}

TEST_CASE("threads probe at once, each for its own binding, which stays as it was") {
  const Processors allowed = allowed_processors();
  const auto probe_from = [](int processor) {
    bind_to({processor});
    const Placement placement = probe_placement();
    return std::pair(placement, allowed_processors());
  };
  std::vector<std::future<std::pair<Placement, Processors>>> probes;
  for (const int processor : allowed) {
    probes.push_back(std::async(std::launch::async, probe_from, processor));
  }
  for (std::size_t i = 0; i < allowed.size(); ++i) {
    const auto [placement, binding] = probes[i].get();
    CHECK(binding == Processors{allowed[i]});
    CHECK(placement.host == host_identity());
    CHECK(placement.cpus[allowed[i] % 1024 / 64] == std::uint64_t{1} << allowed[i] % 64);
  }
  CHECK(allowed_processors() == allowed);
}

}  // namespace
}  // namespace ringlet::core
