// The set-up of jobs that are too large for every rank to wait at the root.
#include "control/relay.hpp"

#include <doctest/doctest.h>

#include <future>
#include <set>

#include "control/rendezvous.hpp"
#include "schedule/planner.hpp"

using namespace ringlet::core;

namespace {

constexpr int ranks = 90;

struct LargeJob {
  LargeJob() {
    raise_descriptor_limit();
    Descriptor listener = listen_tcp({loopback}, 0);
    meeting = {Endpoint{{loopback}, port_of(listener)}, Secret::random()};
    root.emplace(std::move(listener), meeting.secret);
  }

  // Rank r claims host r / 2. Nothing listens there, so in the end each is a host of its own.
  std::future<Roster> join(int rank, double seconds,
                           const std::function<std::optional<Error>()>& reason = nullptr) {
    return std::async(std::launch::async, [=, this] {
      PeerInfo info{.host_name = "h", .pid = rank, .endpoint = {{loopback}}};
      info.local_name = "nobody";
      Applicant applicant{rank, ranks, after(seconds), reason};
      return join_rendezvous(meeting, applicant, info);
    });
  }

  static void expect_error(std::future<Roster>& outcome, ringlet_result_t code, int at_fault) {
    try {
      outcome.get();
      FAIL_CHECK("set-up succeeded");
    } catch (const Error& error) {
      INFO(error.what());
      CHECK_EQ(error.code(), code);
      CHECK(error.ranks() == std::vector{at_fault});
    }
  }

  const Address loopback = Address::loopback(Family::ipv4);
  Meeting meeting;
  std::optional<RendezvousRoot> root;
  std::vector<std::future<Roster>> outcomes;
};

}  // namespace

TEST_CASE_FIXTURE(LargeJob, "every rank of a large job gets the whole roster") {
  for (int rank = 0; rank < ranks; ++rank) outcomes.push_back(join(rank, 120));
  std::optional<Secret> secret;
  for (std::future<Roster>& outcome : outcomes) {
    const Roster roster = outcome.get();
    CHECK(roster.secret == secret.value_or(roster.secret));
    secret = roster.secret;
    int wrong = 0;
    for (int peer = 0; peer < ranks; ++peer)
      wrong += roster.peers[peer].pid != peer ||
                       std::cmp_not_equal(roster.peers[peer].placement.host, peer)
                   ? 1
                   : 0;
    CHECK_EQ(wrong, 0);
  }
}

TEST_CASE_FIXTURE(LargeJob,
                  "a rank that gives up at the bottom of the tree is named on every rank") {
  // The last rank never comes. The one before it comes last, and gives up as soon as it is asked,
  // which is once it has its place.
  std::atomic<int> waiting{0};
  for (int rank = 0; rank < ranks - 2; ++rank) {
    const auto count = [&waiting, counted = std::make_shared<bool>()]() -> std::optional<Error> {
      waiting += std::exchange(*counted, true) ? 0 : 1;
      return std::nullopt;
    };
    outcomes.push_back(join(rank, 120, count));
  }
  while (waiting < ranks - 2) sleep_on({}, after(0.01));
  outcomes.push_back(
      join(ranks - 2, 120, [] { return Error(RINGLET_ERROR_ABORTED, "no", {ranks - 2}); }));
  for (std::future<Roster>& outcome : outcomes)
    expect_error(outcome, RINGLET_ERROR_ABORTED, ranks - 2);
}

// From the real roster's encoding, tree, mesh and plans, for hosts with 8 ranks and 9 NICs.
TEST_CASE("in the largest job no rank holds over 128 sockets, or sends over 200 MB at set-up") {
  constexpr int size = RINGLET_MAX_RANKS;
  PeerInfo info{.host_name = "gpu-node-0123.rack-45.cluster.example.com", .pid = 4194304};
  info.endpoint.addresses.resize(10);
  info.local_name = "ringlet-4194304-0123456789abcdef";
  info.settings = Settings().shared_part();
  const std::size_t both_rounds = size * (info.encode().size() + 2 * sizeof(std::int32_t));
  std::vector<std::size_t> children(size);
  std::size_t at_root = 0;
  for (std::size_t position = 0; position < size; ++position) {
    const std::optional<std::size_t> relay = relay_of(position);
    ++(relay ? children[*relay] : at_root);
  }
  // The root's process also holds a rank, which may relay.
  const std::size_t most_served = at_root + std::ranges::max(children);
  const std::size_t placements = size * (info.encode().size() + 256);
  CHECK_LE(most_served * both_rounds + placements, 200'000'000);
  CHECK_LE(most_served, 16);

  std::vector<int> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::vector<int> host_of = order;
  for (int& host : host_of) host /= 8;
  Fabric fabric = Fabric::of(order, host_of);
  fabric.within_host = {0.3e-6, 8e9};
  fabric.between_hosts = {12e-6, 12e9};
  fabric.piece_bytes = 512 << 10;
  fabric.link_seconds = 300e-6;
  Planner planner(fabric, {});
  std::set<const Algorithm*> chosen;
  for (std::size_t bytes = 4; bytes <= 1 << 30; bytes *= 2)
    chosen.insert(&planner.choose(Collective::all_reduce, bytes));
  const int mesh_edges = 2 * std::countr_zero(unsigned{size});
  for (const int rank : {0, 9, 8191, 8192, size - 1}) {
    std::set<int> peers;
    for (const Algorithm* algorithm : chosen) {
      for (const Lane& lane :
           algorithm->build(fabric.shape(Collective::all_reduce, rank, 0)).lanes) {
        for (const Step& step : lane) step.for_each_peer([&](int peer) { peers.insert(peer); });
      }
    }
    CHECK_LE(mesh_edges + max_lanes * peers.size(), 128);
  }
}
