#include "schedule/planner.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "base/error.hpp"
#include "schedule/checker.hpp"

using namespace ringlet::core;

namespace {

constexpr std::size_t large = std::size_t{64} << 20;

Fabric cluster(int hosts, int per_host) {
  std::vector<int> order(hosts * per_host);
  std::iota(order.begin(), order.end(), 0);
  std::vector<int> host_of = order;
  for (int& host : host_of) host /= per_host;
  Fabric fabric = Fabric::of(order, host_of);
  fabric.within_host = {0.3e-6, 8e9};
  fabric.between_hosts = {12e-6, 2.5e9};
  fabric.piece_bytes = 131072;
  return fabric;
}

std::string choice(int hosts, int per_host, Collective collective, std::size_t bytes,
                   const Settings& settings = {}) {
  return Planner(cluster(hosts, per_host), settings).choose(collective, bytes).name;
}

// Every way in which an all_reduce of any size computes any element, by the checker.
std::set<std::string> sums_of(const Fabric& fabric, const Settings& settings) {
  Planner planner(fabric, settings);
  std::set<const Algorithm*> chosen;
  for (int bits = 0; bits < 48; ++bits)
    chosen.insert(&planner.choose(Collective::all_reduce, std::size_t{1} << bits));
  std::set<std::string> expressions;
  for (const Algorithm* algorithm : chosen) {
    std::vector<Schedule> schedules(fabric.order.size());
    for (const int rank : fabric.order)
      schedules[rank] = algorithm->build(fabric.shape(Collective::all_reduce, rank, 0));
    const Claim claim{.collective = Collective::all_reduce, .expressions = &expressions};
    REQUIRE_EQ(find_fault(schedules, claim).value_or(""), "");
  }
  return expressions;
}

}  // namespace

TEST_CASE("the cost model takes few hops for small calls and few bytes for large ones") {
  CHECK_EQ(choice(1, 2, Collective::all_reduce, 8), "one_shot");
  CHECK_EQ(choice(1, 2, Collective::all_reduce, large), "direct");
  CHECK_EQ(choice(1, 8, Collective::all_reduce, large), "direct");
  CHECK_EQ(choice(64, 1, Collective::all_reduce, 8), "doubling");
  CHECK_EQ(choice(4, 1, Collective::all_reduce, large), "ring");
  CHECK_EQ(choice(4, 8, Collective::all_reduce, large), "hierarchical_ring");
  CHECK_EQ(choice(500, 6, Collective::all_reduce, 8 << 20), "hierarchical_tree");
  CHECK_EQ(choice(64, 1, Collective::broadcast, 8), "tree");
  CHECK_EQ(choice(16, 1, Collective::broadcast, large), "chain");
}

TEST_CASE("on crowded cores, large calls keep to neighbours") {
  for (const int ranks : {4, 8}) {
    Fabric fabric = cluster(1, ranks);
    fabric.crowding = ranks / 2.0;
    Planner planner(fabric, {});
    const auto chosen = [&](Collective collective, std::size_t bytes) {
      return std::string(planner.choose(collective, bytes).name);
    };
    CHECK_EQ(chosen(Collective::all_gather, 1024), "direct");
    CHECK_EQ(chosen(Collective::all_gather, large), "ring");
    CHECK_EQ(chosen(Collective::reduce_scatter, large), "ring");
    CHECK_EQ(chosen(Collective::reduce, 64 << 10), "one_shot");
    CHECK_EQ(chosen(Collective::reduce, large), "chain");
    CHECK_EQ(chosen(Collective::all_reduce, large), "direct");
    // Passing blocks on would copy each several times.
    CHECK_EQ(chosen(Collective::gather, large), "direct");
    CHECK_EQ(chosen(Collective::scatter, large), "direct");
  }
}

TEST_CASE("a middling call does not link every pair of many ranks") {
  Fabric fabric = cluster(1, 256);
  fabric.link_seconds = 300e-6;
  for (const double crowding : {1, 128}) {
    fabric.crowding = crowding;
    const Algorithm& chosen = Planner(fabric, {}).choose(Collective::all_reduce, 256 << 10);
    CHECK_LE(chosen.work(fabric.load(Collective::all_reduce, 256 << 10)).fan, 16);
  }
}

TEST_CASE("the root of a large job is not linked to every rank, however crowded the cores are") {
  Fabric fabric = cluster(1, 1024);
  for (const double crowding : {1, 512}) {
    fabric.crowding = crowding;
    Planner planner(fabric, {});
    for (const Collective collective :
         {Collective::reduce, Collective::broadcast, Collective::gather, Collective::scatter}) {
      for (const std::size_t bytes : {8, 1 << 20})
        CHECK_LE(planner.choose(collective, bytes).work(fabric.load(collective, 8)).fan, 128);
    }
  }
}

TEST_CASE("over shared memory, an all-reduce of some KiB takes one shot") {
  for (const auto& [ranks, least_direct] : {std::pair{2, 16384}, {4, 16384}, {8, 8192}}) {
    Fabric fabric = cluster(1, ranks);
    fabric.crowding = ranks / 2.0;
    fabric.cached_speedup = shared_memory_cached_speedup;
    Planner planner(fabric, {});
    CHECK_EQ(&planner.choose(Collective::all_reduce, least_direct - 4), &one_shot_algorithm);
    CHECK_EQ(&planner.choose(Collective::all_reduce, least_direct), &direct_algorithm);
  }
}

TEST_CASE("RINGLET_ALGO decides wherever it names an algorithm that serves the call") {
  Settings settings;
  settings.assign("RINGLET_ALGO=Ring, chain");
  CHECK_EQ(choice(1, 2, Collective::all_reduce, 8, settings), "ring");
  CHECK_EQ(choice(1, 4, Collective::gather, 8, settings), "chain");
  CHECK_EQ(choice(1, 4, Collective::gatherv, 0, settings), "direct");
  CHECK_EQ(choice(1, 4, Collective::all_to_all, 8, settings), "direct");
}

TEST_CASE("no choice depends on the order of the algorithms") {
  const std::vector reversed(all_algorithms().rbegin(), all_algorithms().rend());
  // One and two ranks are where costs tie.
  for (const auto& [hosts, per_host] : {std::pair{1, 1}, {1, 2}, {2, 1}, {1, 8}, {4, 1}, {4, 8}}) {
    for (const char* names :
         {"auto", "hierarchical_ring", "hierarchical_ring,hierarchical_tree,ring",
          "tree,chain,halving,doubling"}) {
      Settings settings;
      settings.assign(std::string("RINGLET_ALGO=") + names);
      Planner forward(cluster(hosts, per_host), settings);
      Planner backward(cluster(hosts, per_host), settings, reversed);
      for (int index = 0; index <= static_cast<int>(Collective::barrier); ++index) {
        const auto collective = static_cast<Collective>(index);
        for (std::size_t bytes = 0; bytes <= large; bytes = 8 * bytes + 1)
          REQUIRE_EQ(&forward.choose(collective, bytes), &backward.choose(collective, bytes));
      }
    }
  }
}

TEST_CASE("on one host a hierarchical algorithm runs only if no other that is named can") {
  Settings settings;
  settings.assign("RINGLET_ALGO=hierarchical_ring,doubling");
  CHECK_EQ(choice(1, 8, Collective::all_reduce, large, settings), "doubling");
  CHECK_EQ(choice(1, 8, Collective::all_gather, large, settings), "hierarchical_ring");
}

TEST_CASE("RINGLET_DETERMINISTIC keeps reductions in rank order, whatever RINGLET_ALGO says") {
  Settings settings;
  settings.assign("RINGLET_ALGO=ring");
  settings.assign("RINGLET_DETERMINISTIC=1");
  CHECK_EQ(choice(4, 8, Collective::all_reduce, large, settings), "direct");
  CHECK_EQ(choice(4, 8, Collective::all_gather, large, settings), "ring");
}

TEST_CASE("RINGLET_BATCH_INVARIANT gives one expression for every element at every size") {
  Settings settings;
  CHECK_GT(sums_of(cluster(5, 1), settings).size(), 1);
  settings.assign("RINGLET_BATCH_INVARIANT=1");
  CHECK_EQ(*sums_of(cluster(1, 10), settings).begin(), "[(0 1 2 3 4 5 6 7) 8 9]");
  for (const auto& [hosts, per_host] :
       {std::pair{1, 3}, {1, 8}, {5, 1}, {3, 4}, {2, 9}, {11, 3}, {5, 8}}) {
    for (const char* names : {"RINGLET_ALGO=auto", "RINGLET_ALGO=ring,tree"}) {
      settings.assign(names);
      Fabric fabric = cluster(hosts, per_host);
      std::ranges::shuffle(fabric.order, std::mt19937(hosts));
      INFO(fabric.hosts(), " hosts of ", fabric.per_host);
      CHECK_EQ(sums_of(fabric, settings).size(), 1);
    }
  }
}

TEST_CASE("RINGLET_BATCH_INVARIANT scales to many ranks, and leaves other collectives alone") {
  Settings settings;
  settings.assign("RINGLET_BATCH_INVARIANT=1");
  CHECK_EQ(choice(4, 8, Collective::all_reduce, large, settings), "direct");
  CHECK_EQ(choice(5, 8, Collective::all_reduce, 8, settings), "doubling");
  CHECK_EQ(choice(5, 8, Collective::all_reduce, large, settings), "halving");
  CHECK_EQ(choice(4, 8, Collective::reduce_scatter, large, settings), "hierarchical_ring");
  settings.assign("RINGLET_DETERMINISTIC=1");
  CHECK_EQ(choice(5, 8, Collective::all_reduce, large, settings), "direct");
}

TEST_CASE("an unknown algorithm is refused with the nearest name") {
  Settings settings;
  settings.assign("RINGLET_ALGO=oneshot");
  CHECK_THROWS_WITH_AS(
      Planner::check(settings),
      "RINGLET_ALGO names \"oneshot\", which is none of one_shot, direct, doubling, "
      "halving, ring, tree, chain, hierarchical_ring, hierarchical_tree; did you mean one_shot?",
      Error);
}

TEST_CASE("one rank's plan at the largest size takes a few MiB") {
  const Fabric fabric = cluster(RINGLET_MAX_RANKS / 8, 8);
  for (const Algorithm* algorithm : all_algorithms()) {
    for (const Collective collective :
         {Collective::all_reduce, Collective::all_gather, Collective::gather}) {
      if (!algorithm->serves(collective)) continue;
      std::size_t steps = 0;
      for (const Lane& lane : algorithm->build(fabric.shape(collective, 9, 8)).lanes)
        steps += lane.size();
      CHECK_LT(steps * sizeof(Step), std::size_t{4} << 20);
    }
  }
}
