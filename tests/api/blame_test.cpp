// Who is at fault, and who is not: limits, malformed frames, suspension, and ranks that leave
// early.
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <numeric>
#include <set>

#include "support/build.hpp"
#include "support/job.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

std::vector<int> last_blamed() {
  const int* ranks = nullptr;
  const int count = ringlet_last_error_ranks(&ranks);
  return {ranks, ranks + count};
}

std::set<int> tcp_connections() {
  std::set<int> numbers;
  for (int number = 3; number < 200; ++number) {
    sockaddr_storage peer{};
    socklen_t size = sizeof peer;
    if (getpeername(number, reinterpret_cast<sockaddr*>(&peer), &size) == 0 &&
        peer.ss_family == AF_INET)
      numbers.insert(number);
  }
  return numbers;
}

// Only while it lasts.
class NoDescriptorsLeft {
 public:
  NoDescriptorsLeft() {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit low{97, before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &low);
    for (int number = 0; (number = dup(STDERR_FILENO)) >= 0;) taken_.push_back(number);
  }
  ~NoDescriptorsLeft() {
    for (const int number : taken_) close(number);
    setrlimit(RLIMIT_NOFILE, &before_);
  }

 private:
  rlimit before_{};
  std::vector<int> taken_;
};

}  // namespace

TEST_CASE("a rank that is out of descriptors is blamed, with its limit, whichever end dials") {
  if (sanitized) return;  // UBSan needs descriptors of its own to check a type
  for (const int late : {0, 1}) {
    run_processes({0, 0}, {}, [&](Communicator& world) {
      const Communicator comm = world.split(0);
      // Not a barrier: a thread needs descriptors when it first sleeps, and a sender does not
      // sleep.
      std::vector<int> token(1);
      const auto tell_rank_0 = [&] {
        world.rank() == 1 ? world.send(token, 0) : world.recv(token, 1);
      };
      tell_rank_0();
      world.barrier();
      {
        std::optional<NoDescriptorsLeft> shortage;
        if (comm.rank() == 1) shortage.emplace();
        tell_rank_0();
        if (comm.rank() == late) sleep_seconds(0.2);
        expect_error(RINGLET_ERROR_SYSTEM, {"rank 1 (host", "the limit is 97 open files"},
                     [&] { comm.barrier(); });
        CHECK(last_blamed() == std::vector{1});
      }
      world.barrier();  // which needed no descriptor, and so has not failed
    });
  }
}

TEST_CASE("a malformed frame is its sender's fault") {
  for (const bool is_message : {false, true}) {
    run_processes({0, 0}, {"RINGLET_TRANSPORTS=tcp"}, [&](Communicator& comm) {
      std::vector<int> value(1);
      const auto call = [&] {
        if (!is_message) return comm.broadcast(value, 1);
        comm.rank() == 1 ? comm.send(value, 0) : comm.recv(value, 1);
      };
      call();
      if (comm.rank() == 1) {
        const std::string junk(64, '\xff');
        for (const int number : tcp_connections())
          send(number, junk.data(), junk.size(), MSG_NOSIGNAL);
      }
      expect_error(RINGLET_ERROR_PEER, {"rank 1 (host", "sent rank 0 a malformed frame"}, [&] {
        if (comm.rank() == 0) call();
        for (;; sleep_seconds(0.01)) comm.throw_if_failed();
      });
      CHECK(last_blamed() == std::vector{1});
    });
  }
}

TEST_CASE("time during which the whole job is suspended does not count") {
  run_processes({0, 0}, {}, [](Communicator& comm) {
    const int own = getpid();
    std::vector<int> pids(2);
    comm.all_gather(std::span(&own, 1), pids);
    if (comm.rank() == 1) {
      sleep_seconds(0.1);  // so that rank 0 waits
      const pid_t scheduler = fork();
      if (scheduler == 0) {
        for (const int pid : pids) kill(pid, SIGSTOP);
        sleep(3);
        for (const int pid : pids) kill(pid, SIGCONT);
        _exit(0);
      }
      waitpid(scheduler, nullptr, 0);
      sleep_seconds(0.1);
    }
    std::vector<int> sum{comm.rank() + 1};
    comm.all_reduce(sum, RINGLET_SUM, {.timeout = 2.5});
    CHECK_EQ(sum[0], 3);
  });
}

TEST_CASE("a receive from any rank gets what was sent, and fails once all others have left") {
  run_threads(3, {}, [](Communicator& comm) {
    std::vector<int> value{comm.rank() + 10};
    if (comm.rank() == 2) sleep_seconds(0.6);
    if (comm.rank() == 2) comm.send(value, 0);
    if (comm.rank() != 0) return;
    comm.recv(value, RINGLET_ANY_SOURCE);
    CHECK_EQ(value[0], 12);
    expect_error(RINGLET_ERROR_PEER, {"every other rank has exited"},
                 [&] { comm.recv(value, RINGLET_ANY_SOURCE); });
  });
}

TEST_CASE("messages that were sent arrive, though the receiver is late and the sender has left") {
  for (const bool destroys : {true, false}) {
    run_processes({0, 0}, {"RINGLET_TRANSPORTS=tcp"}, [&](Communicator& comm) {
      // More than the receiver's kernel takes in, and enough for the receiver to write back.
      constexpr int count = 300;
      std::vector<int> values(1000);
      for (int i = 0; i < count; ++i) {
        if (comm.rank() == 0) {
          std::iota(values.begin(), values.end(), i);
          comm.send(values, 1);
          continue;
        }
        if (i == 1) sleep_seconds(0.3);
        sleep_seconds(0.0005);
        comm.recv(values, 0);
        REQUIRE_EQ(values.back(), i + 999);
      }
      if (comm.rank() == 0 && !destroys) exit(0);
    });
  }
}

TEST_CASE("a call that a rank has completed succeeds on its peer, though that rank then fails") {
  for (const std::string& transport : each_transport) {
    struct Meeting {
      ringlet_comm_t receiver = nullptr;
      std::atomic<bool> waits{false};
    } meeting;
    run_threads(2, {transport}, [&](Communicator& comm) {
      int value = comm.rank() + 7;
      comm.barrier();
      if (comm.rank() == 0) {
        while (!meeting.waits) sleep_seconds(0.001);
        comm.broadcast({&value, 1, RINGLET_INT32}, 0);
        return comm.abort("afterwards");
      }
      // This holds up the waiting call, so that it meets the data and the failure together.
      ringlet_options_t options = RINGLET_OPTIONS_INIT;
      meeting.receiver = comm.get();
      options.context = &meeting;
      options.interrupted = [](void* context) {
        auto& shared = *static_cast<Meeting*>(context);
        shared.waits = true;
        while (ringlet_comm_check(shared.receiver) == RINGLET_SUCCESS) sleep_seconds(0.001);
        return 0;
      };
      CHECK_EQ(
          ringlet_broadcast(comm.get(), &value, &value, 1, RINGLET_INT32, 0, &options, nullptr),
          RINGLET_SUCCESS);
      CHECK_EQ(value, 7);
      expect_error(RINGLET_ERROR_ABORTED, {"afterwards"}, [&] { comm.barrier(); });
    });
  }
}

TEST_CASE("a rank that leaves with messages undelivered keeps nobody waiting") {
  // More than the receiver's kernel takes in, and less than the sender's.
  const auto flood = [](const Communicator& comm, int peer) {
    const std::vector<int> values(1000, 5);
    for (int i = 0; i < 150; ++i) comm.send(values, peer);
  };
  const Assignments settings{"RINGLET_TRANSPORTS=tcp", "RINGLET_TIMEOUT=30"};
  const auto start = std::chrono::steady_clock::now();
  run_processes({0, 0}, settings, [&](Communicator& world) {
    Communicator child = world.split(0);
    if (world.rank() == 0) {
      flood(child, 1);
      child = {};
    }
    world.barrier();
    std::vector<int> values(1000);
    for (int i = 0; i < 150 && world.rank() == 1; ++i) child.recv(values, 0);
    REQUIRE_EQ(values.back(), 5 * world.rank());
    world.barrier();
    flood(world, 1 - world.rank());  // which neither receives
    exit(0);
  });
  run_processes({0, 0}, settings, [&](Communicator& comm) {
    if (comm.rank() == 0) {
      flood(comm, 1);
      exit(0);
    }
    expect_error(RINGLET_ERROR_PEER, {"rank 0 (host"}, [&] { comm.barrier(); });
  });
  CHECK_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(30));
}

TEST_CASE("a handler that runs at exit can still make a call that sleeps") {
  static ringlet_comm_t kept = nullptr;
  // Before set-up, so that it runs after Ringlet's own.
  const auto last_call = [] {
    if (kept == nullptr) return;
    if (ringlet_comm_rank(kept) == 1) sleep_seconds(0.5);
    if (ringlet_barrier(kept, nullptr, nullptr) != RINGLET_SUCCESS) _exit(3);
  };
  if (in_rank_process()) atexit(last_call);
  run_processes({0, 0}, {}, [](Communicator& comm) {
    if (comm.rank() == 1) sleep_seconds(0.05);
    comm.barrier();
    kept = comm.get();
    exit(0);
  });
}
