// The counters and the last calls in a mismatch, through the C API.
#include <fcntl.h>
#include <fmt/core.h>
#include <ringlet/monitor.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/descriptor.hpp"
#include "control/monitor/counters.hpp"
#include "support/job.hpp"
#include "support/latch.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

ringlet_counters_t counters_of(const Communicator& comm) {
  ringlet_counters_t counters = RINGLET_COUNTERS_INIT;
  check(ringlet_comm_counters(comm.get(), &counters));
  return counters;
}

std::vector<double> waits_of(const Communicator& comm) {
  std::vector<double> waits(comm.size(), -1);
  check(ringlet_comm_waits(comm.get(), waits.data()));
  return waits;
}

ringlet_slowest_t slowest_of(const Communicator& comm) {
  ringlet_slowest_t slowest = RINGLET_SLOWEST_INIT;
  check(ringlet_comm_slowest(comm.get(), &slowest));
  return slowest;
}

bool eventually(const std::function<bool()>& condition) {
  for (int i = 0; i < 6000 && !condition(); ++i) sleep_seconds(0.01);
  return condition();
}

}  // namespace

TEST_CASE("every call and its bytes are counted, and the library's own are not") {
  run_threads(3, {}, [](Communicator& comm) {
    const auto start = std::chrono::steady_clock::now();
    const double seconds_before = counters_of(comm).seconds;
    const Communicator child = comm.split(0);
    std::vector<float> two(2);
    std::vector<float> six(6);
    for (int i = 0; i < 200; ++i) comm.all_reduce(two);
    comm.all_gather(two, six);
    comm.barrier();
    Request request;
    comm.recv(six, (comm.rank() + 2) % 3, {.request = &request});
    const std::vector<float> own(6);
    comm.send(own, (comm.rank() + 1) % 3);
    request.wait();
    const ringlet_counters_t counters = counters_of(comm);
    CHECK_EQ(counters.calls, 204);
    CHECK_EQ(counters.bytes, 200 * 8 + 3 * 24);
    CHECK_GT(counters.seconds, seconds_before);
    CHECK_LE(counters.waited_seconds, counters.seconds);
    // A quick call's time is an estimate, of at most 5 microseconds.
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    CHECK_LE(counters.seconds - seconds_before, elapsed.count() + 0.001);
    CHECK_EQ(counters_of(child).calls, 0);
  });
}

TEST_CASE("a small call that waits at once and then works for long is no model for later ones") {
  core::Counters counters(2);
  CHECK_FALSE(counters.begin_collective(true));
  counters.wait_for(1, core::Clock::now());
  counters.end_wait(core::Clock::now());
  sleep_seconds(0.001);
  counters.end_collective();
  CHECK_FALSE(counters.begin_collective(true));
  counters.end_collective();
}

TEST_CASE("a wait counts while it lasts, against the rank that it is for") {
  for (const std::string kind : {"collective", "asynchronous", "message"}) {
    CAPTURE(kind);
    std::atomic<const Communicator*> waiter = nullptr;
    run_threads(3, {"RINGLET_ALGO=one_shot"}, [&](Communicator& comm) {
      std::vector<float> values(2);
      comm.all_reduce(values);
      if (comm.rank() == 0) waiter = &comm;
      if (comm.rank() == 2) {
        REQUIRE(eventually([&] { return waiter != nullptr; }));
        const double before = waits_of(*waiter)[2];
        CHECK(eventually([&] { return waits_of(*waiter)[2] > before + 0.1; }));
        CHECK_GT(counters_of(*waiter).waited_seconds, 0.1);
      }
      Request request;
      if (kind != "message")
        comm.all_reduce(values, RINGLET_SUM, {.request = kind[0] == 'a' ? &request : nullptr});
      if (kind == "message" && comm.rank() == 0) comm.recv(values, 2);
      if (kind == "message" && comm.rank() == 2) comm.send(values, 0);
      if (kind[0] == 'a') request.wait();
      const ringlet_counters_t counters = counters_of(comm);
      sleep_seconds(0.01);
      CHECK_EQ(counters_of(comm).seconds, counters.seconds);
      CHECK_EQ(waits_of(comm)[comm.rank()], 0);
      comm.barrier();
    });
  }
}

TEST_CASE("a receive that nobody waits for is no wait") {
  Latch checked(1);
  run_threads(2, {}, [&](Communicator& comm) {
    std::vector<float> values(2);
    if (comm.rank() == 1) {
      checked.wait();
      return comm.send(values, 0);
    }
    const double before = counters_of(comm).seconds;
    Request request;
    comm.recv(values, 1, {.request = &request});
    sleep_seconds(0.05);
    CHECK_EQ(counters_of(comm).seconds, before);
    checked.count_down();
    request.wait();
  });
}

TEST_CASE("a rank that stays away is named, though the asker waits for another") {
  run_threads(4, {"RINGLET_ALGO=ring"}, [](Communicator& comm) {
    std::vector<float> values(4096);
    if (comm.rank() == 2) {
      CHECK(eventually([&] { return slowest_of(comm).kind != RINGLET_SLOWEST_NOTHING; }));
      const ringlet_slowest_t slowest = slowest_of(comm);
      CHECK_EQ(slowest.kind, RINGLET_SLOWEST_RANK);
      CHECK_EQ(slowest.rank, 2);
      CHECK(std::string(slowest.text).starts_with("slowest: rank 2 (host "));
    }
    comm.all_reduce(values);
  });
}

TEST_CASE("a receive that was posted early does not lead away from the rank that stays away") {
  for (const std::string kind : {"collective", "message", "message, in short turns"}) {
    CAPTURE(kind);
    Latch named(1);
    run_threads(3, {"RINGLET_ALGO=one_shot"}, [&](Communicator& comm) {
      std::vector<float> early(2);
      std::vector<float> values(2);
      Request request;
      if (comm.rank() < 2) comm.recv(early, 1 - comm.rank(), {.request = &request});
      sleep_seconds(0.3);
      if (comm.rank() == 2) {
        ringlet_slowest_t slowest = RINGLET_SLOWEST_INIT;
        CHECK(eventually([&] { return (slowest = slowest_of(comm)).rank >= 0; }));
        CHECK_MESSAGE(slowest.rank == 2, slowest.text);
        named.count_down();
      }
      if (kind == "collective") {
        comm.all_reduce(values);
      } else if (comm.rank() == 0) {
        Request awaited;
        comm.recv(values, 2, {.request = &awaited});
        while (!awaited.test(kind == "message" ? 100 : 0.05)) continue;
      } else if (comm.rank() == 2) {
        comm.send(values, 0);
      }
      if (comm.rank() == 2) return;
      named.wait();
      comm.send(values, 1 - comm.rank());
      request.wait();
    });
  }
}

TEST_CASE("the wait for a receive that was posted early is told from when a thread blocks in it") {
  std::atomic<core::Deadline> blocked = core::never;
  run_threads(2, {}, [&](Communicator& comm) {
    std::vector<float> values(2);
    if (comm.rank() == 0) {
      Request request;
      comm.recv(values, 1, {.request = &request});
      sleep_seconds(3);
      blocked = core::Clock::now();
      return request.wait();
    }
    std::string text;
    CHECK(eventually([&] { return !(text = slowest_of(comm).text).empty(); }));
    const double told = std::stod(text.substr(text.rfind("for ") + 4));
    CHECK_MESSAGE(told < core::seconds_since(blocked) + 2, text);
    comm.send(values, 0);
  });
}

TEST_CASE("the counters work on one rank, after a failure, and refuse what is not theirs") {
  run_threads(1, {"RINGLET_CHECK=finite:warn, replicas: 7"}, [](Communicator& comm) {
    comm.barrier();
    comm.abort("enough");
    CHECK_EQ(counters_of(comm).calls, 1);
    CHECK_EQ(slowest_of(comm).kind, RINGLET_SLOWEST_NOTHING);
    CHECK_EQ(ringlet_comm_check_setting(comm.get(), RINGLET_CHECK_FINITE), 1);
    CHECK_EQ(ringlet_comm_check_setting(comm.get(), RINGLET_CHECK_CHECKSUM), 0);
    CHECK_EQ(ringlet_comm_check_setting(comm.get(), RINGLET_CHECK_REPLICAS), 7);
    ringlet_counters_t zeroed{};
    expect_error(RINGLET_ERROR_INVALID_ARGUMENT, {"RINGLET_COUNTERS_INIT"},
                 [&] { check(ringlet_comm_counters(comm.get(), &zeroed)); });
    CHECK_EQ(ringlet_comm_waits(comm.get(), nullptr), RINGLET_ERROR_INVALID_ARGUMENT);
    CHECK_EQ(ringlet_comm_slowest(comm.get(), nullptr), RINGLET_ERROR_INVALID_ARGUMENT);
  });
}

TEST_CASE("a mismatch shows both ranks' last calls") {
  for (const std::string difference : {"count", "label", "message"}) {
    CAPTURE(difference);
    run_threads(2, {}, [&](Communicator& comm) {
      std::vector<float> values(2);
      comm.barrier({.label = "start"});
      comm.all_reduce(values);
      const bool is_odd = comm.rank() == 1;
      if (is_odd && difference != "label") values.push_back(0);
      const std::string calls =
          "'s last collective calls: #1 barrier(label \"start\"); #2 all_reduce(float32[2], sum)";
      expect_error(RINGLET_ERROR_MISMATCH, {"\n  rank 0" + calls, "\n  rank 1" + calls}, [&] {
        if (difference != "message")
          return comm.all_reduce(values, RINGLET_SUM,
                                 {.label = is_odd && difference == "label" ? "b" : "a"});
        if (is_odd) comm.send(values, 0);
        comm.recv(values, 1 - comm.rank());
      });
    });
  }
}

TEST_CASE("a communicator's name stays text in the metrics") {
  const std::string path = fmt::format("/tmp/ringlet-test-metrics-{}", getpid());
  Config config({"RINGLET_METRICS=" + path});
  config.plain.name = "a\"}\n\\\xff";
  ringlet_comm_t comm = nullptr;
  check(ringlet_comm_init_alone(config, &comm));
  check(ringlet_comm_destroy(comm));
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  unlink(path.c_str());
  CHECK_NE(text.str().find("communicator=\"a\\\"}\\n\\\\\xef\xbf\xbd\",id="), std::string::npos);
}

TEST_CASE("the metrics keep the lines of a process that has the same pid in another container") {
  const std::string home = fmt::format("/tmp/ringlet-test-shared-metrics-{}", getpid());
  std::filesystem::create_directory(home);
  const std::string path = home + "/metrics";
  const std::string theirs = fmt::format(
      R"(ringlet_calls_total{{pid="{}",host="h",communicator="",id="0",rank="1"}} 7)", getpid());
  {
    const Communicator comm = Communicator::alone(Config({"RINGLET_METRICS=" + path}));
    // Ringlet's writer holds this lock from its reading to its renaming.
    const core::Descriptor folder(open(home.c_str(), O_RDONLY | O_CLOEXEC));
    REQUIRE_EQ(flock(folder.get(), LOCK_EX), 0);
    std::ofstream(path, std::ios::app) << theirs << '\n';
  }
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  std::filesystem::remove_all(home);
  CHECK_NE(text.str().find(theirs), std::string::npos);
  CHECK_NE(text.str().find(R"(rank="0"} 0)"), std::string::npos);
}
