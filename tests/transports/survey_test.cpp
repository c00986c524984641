// Which transports a rank offers, and which a communicator counts on.
#include <doctest/doctest.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
#include "control/offers.hpp"
#include "link_pair.hpp"

using namespace ringlet::core;

namespace {

constexpr Transport shm{"shm", true}, verbs{"verbs", false}, tcp{"tcp", false};

// With a bit for each of shm, verbs, ucx and tcp, and each rank on a host of its own.
Roster roster_of(const std::vector<Offer>& offers) {
  Roster roster;
  for (const Offer& offer : offers) {
    PeerInfo info{.host_name = "h", .offer = offer};
    info.placement.host = roster.peers.size();
    roster.peers.push_back(PeerInfo::decode(info.encode()));
  }
  return roster;
}

}  // namespace

TEST_CASE("the survey lists the transports in order, and loads no module without its hardware") {
  std::string order;
  for (const Finding& finding : survey_transports({})) {
    order += std::string(finding.name) + " ";
    CHECK_EQ(finding.transport == nullptr, !finding.reason.empty());
  }
  CHECK_EQ(order, "shm verbs ucx tcp ");
  std::error_code absent;
  if (!std::filesystem::is_empty("/sys/class/infiniband", absent) && !absent) return;
  CHECK_EQ(finding_for("verbs").reason, "this host has no RDMA device");
  CHECK_EQ(finding_for("ucx", {"RINGLET_TRANSPORTS="}).reason,
           "it is not named, and no fabric here needs it");
  CHECK_EQ(Offer::of({}).working, 0b1001);
}

TEST_CASE("a module that is named and absent gives its reason to the other ranks") {
  const Offer offer = Offer::of({.transports = {"tcp", "ucx"}});
  CHECK_EQ(offer.working, 0b1000);
  CHECK(offer.excuses.starts_with("ucx: this Ringlet was built without ucx"));
}

TEST_CASE("encryption leaves RDMA out") {
  const Offer offer = Offer::of({.transports = {"tcp", "verbs"}, .encrypt = true});
  CHECK_EQ(offer.working, 0b1000);
  CHECK_EQ(offer.excuses, "verbs: RINGLET_ENCRYPT is set, and only TCP can be encrypted");
}

TEST_CASE("a host without RDMA gets one warning that names it") {
  std::vector<std::string> warnings;
  const auto note = [](void* list, ringlet_log_level_t /*level*/, const char* message) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(message);
  };
  set_log_callback(note, &warnings, RINGLET_LOG_WARNING);
  Roster roster = roster_of({{0b1011}, {0b1011}, {0b1001}});
  roster.peers[2].host_name = "plain";
  for (int i = 0; i < 2; ++i) common_transports(roster, {&shm, &verbs, &tcp});
  flush_log();
  set_log_callback(nullptr, nullptr, RINGLET_LOG_WARNING);
  REQUIRE_EQ(warnings.size(), 1);
  CHECK_NE(warnings[0].find("rank 2 (host plain"), std::string::npos);
}

TEST_CASE("the cost model counts only on transports that every rank has") {
  const Roster roster = roster_of({{0b1011}, {0b1001}, {0b1011}});
  CHECK(common_transports(roster, {&shm, &verbs, &tcp}) == std::vector{&shm, &tcp});
  CHECK(common_transports(roster, {&shm, &tcp}) == std::vector{&shm, &tcp});
  CHECK(common_transports(roster_of({{0b1011}, {0b1011}}), {&shm, &verbs, &tcp}) ==
        std::vector{&shm, &verbs, &tcp});
}

TEST_CASE("a job that no transport joins fails with the reason of the rank at fault") {
  const Roster roster = roster_of({{0b0011}, {0b0001, "verbs: mlx5_0:1: it is down"}});
  CHECK_THROWS_WITH_AS(
      common_transports(roster, {&shm, &verbs}),
      "no transport joins all ranks, because rank 1 (host h, pid 0) cannot use all "
      "that RINGLET_TRANSPORTS names: verbs: mlx5_0:1: it is down",
      Error);
}
