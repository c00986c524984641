// When verbs is chosen, and what happens when it fails, on the devices of scripts/with-soft-roce.
#include <dlfcn.h>

#include "limit.hpp"
#include "support/job.hpp"
#include "tests/transports/journal.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

// Each rank has the shared settings, and one of its own.
void expect_transport(const std::string& expected, const Assignments& shared,
                      const Assignments& own = {"RINGLET_IB_HCA=rxe0", "RINGLET_IB_HCA=rxe0"}) {
  const ringlet_id_t id = create_id(Config());
  on_threads(2, [&](int rank) {
    Assignments settings = shared;
    settings.push_back(own[rank]);
    const Communicator comm(id, rank, 2, Config(settings));
    std::vector<int> values(50000, rank + 1);
    comm.all_reduce(values);
    CHECK(values == std::vector<int>(values.size(), 3));
    CHECK_EQ(ringlet_comm_transport(comm.get(), 1 - rank), expected);
  });
}

const Assignments off_host{"RINGLET_TRANSPORTS=tcp,verbs"};

}  // namespace

TEST_CASE("verbs comes after shm and before tcp, and UCX is not loaded beside it") {
  expect_transport("shm", {});
  expect_transport("verbs", off_host);
  CHECK(dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD) == nullptr);
}

TEST_CASE("verbs is not tried towards a rank that lacks it") {
  Journal journal;
  expect_transport("tcp", off_host, {"RINGLET_IB_HCA=rxe0", "RINGLET_IB_HCA=mlx5"});
  INFO(journal.text());
  CHECK_EQ(journal.count({"rank 1 (host", "cannot use all", "which leaves it out"}), 1);
  CHECK_EQ(journal.count({"falls back"}), 0);
}

TEST_CASE("ports that do not reach each other fall back, and name each path that was tried") {
  Journal journal;
  expect_transport("tcp", off_host, {"RINGLET_IB_HCA=rxe0", "RINGLET_IB_HCA=rxe1"});
  INFO(journal.text());
  CHECK_GT(journal.count({"falls back to tcp", "does not reach the peer's rxe", "192.0.2.1",
                          "198.51.100.1", "GID 0 RoCE v2 fe80::"}),
           0);
}

TEST_CASE("ranks whose first choices do not reach each other still all use verbs") {
  run_threads(3, {"RINGLET_TRANSPORTS=verbs,tcp", "RINGLET_IB_HCA=rxe"}, [](Communicator& comm) {
    comm.barrier();
    CHECK_EQ(ringlet_comm_transport(comm.get(), (comm.rank() + 1) % 3), std::string("verbs"));
  });
}

TEST_CASE("a link that cannot be made fails with its reasons, and not at the timeout") {
  const ringlet_id_t id = create_id(Config());
  on_threads(2, [&](int rank) {
    const Config config({"RINGLET_TRANSPORTS=verbs", "RINGLET_IB_GID_INDEX=1",
                         "RINGLET_IB_HCA=rxe" + std::to_string(rank)});
    const Communicator comm(id, rank, 2, config);
    expect_error(RINGLET_ERROR_PEER, {"does not reach the peer's rxe", "198.51.100.1"},
                 [&] { comm.barrier(); });
  });
}

TEST_CASE("a low limit on locked memory falls back, with the need and the limit") {
  Journal journal;
  const LockLimit limit(1 << 20);
  expect_transport("tcp", off_host);
  INFO(journal.text());
  CHECK_GT(
      journal.count({"falls back to tcp", "needs 4.25 MiB", "the limit is 1 MiB", "ulimit -l"}), 0);
}

TEST_CASE("a job that names only verbs fails at once on every rank if one lacks it") {
  const ringlet_id_t id = create_id(Config());
  on_threads(2, [&](int rank) {
    const Config config({"RINGLET_TRANSPORTS=verbs",
                         rank == 1 ? "RINGLET_IB_GID_INDEX=9" : "RINGLET_IB_GID_INDEX=auto"});
    expect_error(RINGLET_ERROR_SYSTEM, {"rank 1 (host", "RINGLET_IB_GID_INDEX is 9"},
                 [&] { const Communicator comm(id, rank, 2, config); });
  });
}
