// The diagnosis, from accounts that are made up, so that no test depends on timing.
#include "control/monitor/diagnosis.hpp"

#include <doctest/doctest.h>

#include <random>

#include "base/error.hpp"

using namespace ringlet::core;

namespace {

// A ring with 2 ranks on each host. Each rank is in calls for 30% of the time.
struct Job {
  explicit Job(int ranks = 8) : accounts(ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      PeerInfo& info = roster.peers.emplace_back();
      info.host_name = fmt::format("node{}", rank / 2);
      info.placement.host = rank / 2;
      info.pid = 40 + rank;
      spend(rank, 0.3F);
      if (rank % 2 == 0) accounts[rank].inflows = {{behind(rank, 2), 100e6F, 0.2F}};
    }
  }

  int behind(int rank, int places) const {
    const int ranks = static_cast<int>(accounts.size());
    return (rank + ranks - places) % ranks;
  }

  void spend(int rank, float in_calls, float elsewhere = 0) {
    for (Account::Window& window : accounts[rank].windows)
      window.fill({in_calls, in_calls, elsewhere, 10});
    accounts[rank].recent_in_calls = in_calls;
    accounts[rank].waits = {{behind(rank, 1), in_calls}};
  }

  void change_parts(int rank, int first, int last, const Account::Part& part) {
    for (Account::Window& window : accounts[rank].windows)
      std::fill(window.begin() + first, window.begin() + last, part);
  }

  void wait(int rank, int peer, double seconds) {
    accounts[rank].awaited = peer;
    accounts[rank].awaited_seconds = seconds;
    spend(rank, 1);
    change_parts(rank, 0, 8, {1, 1, 0, 0});
  }

  Diagnosis diagnosis(double span = 1000) const { return diagnose(roster, accounts, span); }
  std::string verdict(double span = 1000) const {
    std::string text;
    for (const Culprit& culprit : diagnosis(span).culprits) text += culprit.text;
    return text;
  }

  Roster roster;
  std::vector<Account> accounts;
};

// Of 200 jobs in which each rank's share of time in calls varies by `jitter` from part to part, how
// many name a rank. The others wait for rank 1 for `lateness` more of the time.
int jobs_that_name(int ranks, float jitter, float lateness) {
  int named = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    Job job(ranks);
    std::mt19937 random(seed);
    std::normal_distribution<float> in_calls(0.5F, jitter);
    for (int rank = 0; rank < ranks; ++rank) {
      float total = 0;
      for (int part = 0; part < parts_per_window; ++part) {
        const float share = in_calls(random) - (rank == 1 ? lateness : 0);
        job.change_parts(rank, part, part + 1, {share, share, 0, 1});
        total += share;
      }
      job.accounts[rank].recent_in_calls = total / parts_per_window;
    }
    const std::vector<Culprit> culprits = job.diagnosis().culprits;
    named += !culprits.empty() && (lateness == 0 || culprits[0].rank == 1) ? 1 : 0;
  }
  return named;
}

}  // namespace

TEST_CASE_FIXTURE(Job, "a healthy job names nobody") { CHECK_EQ(verdict(), ""); }

TEST_CASE_FIXTURE(Job, "waiting is charged to the end of the chain, with what it costs") {
  spend(5, 0.23F);
  CHECK_EQ(
      verdict(),
      "slowest: rank 5 (host node2, pid 45) has cost the others 0.28 s of the last 4.0 s (7%); "
      "between calls it takes 10% longer than they do");
  const std::vector<double> charged = diagnosis().charged;
  for (int rank = 0; rank < 8; ++rank)
    CHECK_EQ(charged[rank], doctest::Approx(rank == 5 ? 0.07 : 0));
  CHECK_EQ(verdict(0.5), "");
}

TEST_CASE_FIXTURE(Job, "two late ranks do not hide each other") {
  spend(4, 0.2F);
  spend(5, 0.19F);
  CHECK(verdict().starts_with("slowest: rank 5 "));
  CHECK(verdict().ends_with("; also late: rank 4"));
}

TEST_CASE_FIXTURE(Job, "a healthy rank is not blamed") {
  SUBCASE("for waiting in another communicator") { spend(5, 0.1F, 0.2F); }
  SUBCASE("for waiting less than the others do in another communicator") {
    for (int rank = 0; rank < 7; ++rank) spend(rank, 0.3F, 0.5F);
  }
  SUBCASE("if nobody waits for it") {
    spend(5, 0.01F);
    accounts[6].waits = {{4, 0.3F}};
  }
  SUBCASE("for being the only one with no thread that listens") {
    for (const int rank : {0, 1, 2, 3, 4, 6, 7}) {
      wait(rank, 5, 300);
      change_parts(rank, 0, 8, {1.3F, 1.3F, 0, 10, 1});
    }
  }
  SUBCASE("for a receive that is posted early") {
    accounts[6].awaited = 5;
    accounts[6].awaited_seconds = 300;
    change_parts(5, 0, 8, {0, 0, 0, 0});
    change_parts(6, 0, 8, {0, 0, 0, 0});
  }
  SUBCASE("for one long absence") { change_parts(5, 0, 8, {0, 0, 0, 0}); }
  SUBCASE("for being late now and then") { change_parts(5, 0, 5, {0, 0, 0, 10}); }
  SUBCASE("for having been late") { change_parts(5, 2, 8, {0, 0, 0, 10}); }
  SUBCASE("for quicker calls, when the others do not wait") {
    for (int rank = 0; rank < 8; ++rank)
      change_parts(rank, 0, 8, {rank == 5 ? 0.7F : 0.9F, 0, 0, 9});
  }
  accounts[5].waits = {{4, 0.01F}};
  CHECK_EQ(verdict(), "");
}

TEST_CASE("steps that vary by chance name nobody, and do not hide a rank that is later still") {
  for (const int ranks : {2, 3, 4, 8, 64}) {
    for (const float jitter : {0.01F, 0.02F, 0.04F, 0.08F}) {
      CAPTURE(ranks);
      CAPTURE(jitter);
      CHECK_LE(jobs_that_name(ranks, jitter, 0), 10);
      CHECK_GE(jobs_that_name(ranks, jitter, 3 * jitter + 0.02F), 190);
    }
  }
}

TEST_CASE_FIXTURE(Job, "a long wait is followed to the rank that is absent") {
  for (const int rank : {6, 7, 0, 1, 2, 3, 4}) wait(rank, (rank + 7) % 8, 3);
  change_parts(5, 0, 8, {0, 0, 0, 0});
  std::string expected =
      "slowest: rank 5 (host node2, pid 45) is in no call, and has kept the others waiting for 3.0 "
      "s";
  SUBCASE("") {}
  SUBCASE("or silent") {
    accounts[5] = {.silence = "no answer in time"};
    expected.replace(expected.find("is in no call"), 13, "does not answer");
  }
  SUBCASE("but not while its data is on the way") {
    accounts[6].is_receiving = true;
    expected = "";
  }
  SUBCASE("nor while it waits in another communicator") {
    change_parts(5, 0, 8, {0, 0, 1, 0});
    expected = "";
  }
  SUBCASE("nor round a cycle") {
    wait(5, 4, 3);
    expected = "";
  }
  CHECK_EQ(verdict(), expected);
}

TEST_CASE_FIXTURE(Job, "a slow link is named by its hosts") {
  accounts[4].inflows = {{2, 25e6F, 0.8F}};
  CHECK_EQ(verdict(),
           "slowest: link from host node1 (ranks 2-3) to host node2 (ranks 4-5) costs at least 60% "
           "of the "
           "time; frames cross it at 23.84 MiB/s, and others at 95.37 MiB/s");
}

TEST_CASE_FIXTURE(Job, "a host's slow link is named though most routes lead over it") {
  accounts[2].inflows.clear();
  for (const int host : {0, 4, 6}) {
    accounts[2].inflows.push_back({host, 25e6F, 0.7F});
    std::erase_if(accounts[host].inflows, [](const auto& inflow) { return inflow.host == 2; });
    accounts[host].inflows.push_back({2, 25e6F, 0.7F});
  }
  CHECK(verdict().starts_with("slowest: link of host node1 (ranks 2-3) costs"));
}

TEST_CASE_FIXTURE(Job, "a link is not named if it is only shared, or hardly used") {
  accounts[4].inflows = {{2, 50e6F, 0.4F}};
  accounts[6].inflows = {{4, 10e6F, 0.01F}};
  CHECK_EQ(verdict(), "");
}

TEST_CASE_FIXTURE(Job, "a link is not named for a gather that crowds into it") {
  for (const int host : {2, 4}) accounts[0].inflows.push_back({host, 30e6F, 0.2F});
  CHECK_EQ(verdict(), "");
}

TEST_CASE_FIXTURE(Job, "an account arrives whole, or is refused") {
  accounts[4].activity = "waits";
  const std::string bytes = accounts[4].encode();
  CHECK_EQ(Account::decode(bytes, 8).encode(), bytes);
  CHECK_THROWS_AS(Account::decode(bytes, 3), Error);
  for (std::size_t size = 0; size < bytes.size(); size += 7)
    CHECK_THROWS_AS(Account::decode(bytes.substr(0, size), 8), Error);
  accounts[4].windows[0][0].in_calls = std::numeric_limits<float>::quiet_NaN();
  CHECK_THROWS_AS(Account::decode(accounts[4].encode(), 8), Error);
}
