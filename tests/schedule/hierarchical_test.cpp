#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "schedule/checker.hpp"
#include "schedule/cost.hpp"
#include "support/build.hpp"

using namespace ringlet::core;

namespace {

constexpr std::pair<const Algorithm*, Collective> plans[] = {
    {&hierarchical_ring_algorithm, Collective::all_reduce},
    {&hierarchical_ring_algorithm, Collective::all_gather},
    {&hierarchical_ring_algorithm, Collective::reduce_scatter},
    {&hierarchical_tree_algorithm, Collective::all_reduce},
    {&narrow_algorithm, Collective::all_reduce},
    {&narrow_algorithm, Collective::reduce_scatter}};

// Hosts of these sizes, whose ranks are numbered at random.
struct Cluster {
  explicit Cluster(const std::vector<int>& sizes) {
    std::vector<int> order(std::accumulate(sizes.begin(), sizes.end(), 0));
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), std::mt19937(order.size()));
    host_of.resize(order.size());
    for (std::size_t host = 0, position = 0; host < sizes.size(); ++host) {
      for (int i = 0; i < sizes[host]; ++i) host_of[order[position++]] = static_cast<int>(host);
    }
    fabric = Fabric::of(order, host_of);
  }

  std::vector<Schedule> build(const Algorithm& algorithm, Collective collective) const {
    std::vector<Schedule> schedules(host_of.size());
    for (int rank = 0; rank < std::ssize(schedules); ++rank)
      schedules[rank] = algorithm.build(fabric.shape(collective, rank, 0));
    return schedules;
  }

  std::vector<int> host_of;
  Fabric fabric;
};

void prove(const std::vector<int>& sizes) {
  const Cluster cluster(sizes);
  std::string text;
  for (const int size : sizes) text += " " + std::to_string(size);
  for (const auto& [algorithm, collective] : plans) {
    const std::string name = std::string(algorithm->name) + " " + name_of(collective);
    INFO(name, " on hosts of", text);
    REQUIRE_EQ(find_fault(cluster.build(*algorithm, collective), {collective}).value_or(""), "");
  }
}

}  // namespace

TEST_CASE("the hierarchical plans are proved for every mix of up to 4 hosts of up to 4 ranks") {
  for (int hosts = 1; hosts <= 4; ++hosts) {
    for (int mix = 0; mix < 1 << (2 * hosts); mix += ringlet::test::sanitized ? 5 : 1) {
      std::vector<int> sizes(hosts);
      for (int host = 0; host < hosts; ++host) sizes[host] = 1 + (mix >> (2 * host) & 3);
      prove(sizes);
    }
  }
  prove({9, 20, 11});
  prove({1, 1, 1, 1, 1, 1, 1, 12, 1});
}

TEST_CASE("the hierarchical plans are proved at 1,024 ranks") {
  std::vector<int> sizes(ringlet::test::sanitized ? 4 : 64, 16);
  sizes[0] = 4;
  sizes[2] = 28;
  prove(sizes);
}

TEST_CASE("in a hierarchical ring data leaves each host as if the host were one rank") {
  const Cluster cluster({3, 2, 4, 2});
  const auto schedules = cluster.build(hierarchical_ring_algorithm, Collective::all_reduce);
  std::vector<int> parts_leaving(4);
  for (int rank = 0; rank < std::ssize(schedules); ++rank) {
    const int host = cluster.host_of[rank];
    for (const Step& step : schedules[rank].lanes[0]) {
      for (const Port port : step.output_ports()) {
        if (port.store == Store::peer && cluster.host_of[port.peer] != host) ++parts_leaving[host];
      }
    }
  }
  CHECK(parts_leaving == std::vector(4, schedules[0].parts * 2 * 3 / 4));
}

TEST_CASE("in a narrow call the frames between hosts are encoded, and no others") {
  const Cluster cluster({3, 2, 9, 2, 2, 2, 2, 2, 2, 2});
  for (const Collective collective : {Collective::all_reduce, Collective::reduce_scatter}) {
    const auto schedules = cluster.build(narrow_algorithm, collective);
    for (int rank = 0; rank < std::ssize(schedules); ++rank) {
      for (const Step& step : schedules[rank].lanes[0]) {
        for (const Port port : step.output_ports()) {
          if (port.store != Store::peer) continue;
          REQUIRE((cluster.host_of[port.peer] != cluster.host_of[rank]) == bool{port.encoded});
        }
      }
    }
  }
}
