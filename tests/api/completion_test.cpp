// Completion queues, cancelled groups, standing calls, interruption, and calls that cannot start.
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <numeric>
#include <set>
#include <thread>

#include "support/build.hpp"
#include "support/job.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

bool becomes_readable(const CompletionQueue& queue, int milliseconds) {
  pollfd target{queue.descriptor(), POLLIN, 0};
  return poll(&target, 1, milliseconds) == 1;
}

// Takes every free descriptor, which also keeps the progress thread from starting.
class NoDescriptors {
 public:
  NoDescriptors() {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit none{0, before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
  }
  NoDescriptors(const NoDescriptors&) = delete;
  ~NoDescriptors() { setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_{};
};

}  // namespace

TEST_CASE("a queue gives each context once, when its request is complete") {
  run_threads(2, {}, [](Communicator& comm) {
    std::vector<int> values(40, -1);
    if (comm.rank() == 0) {
      comm.barrier();
      for (int tag = 40; tag-- > 0;) {
        const int value = tag * 3;
        comm.send(std::span(&value, 1), 1, {.tag = tag});
      }
      return;
    }
    const CompletionQueue queue;
    for (int tag = 0; tag < 40; ++tag) {
      Request request;
      comm.recv(std::span(&values[tag], 1), 0, {.request = &request, .tag = tag});
      queue.add(request, &values[tag]);
    }
    std::array<void*, 7> contexts{};
    CHECK_FALSE(becomes_readable(queue, 20));
    CHECK(queue.take(contexts).empty());
    comm.barrier();
    std::set<void*> seen;
    while (seen.size() < values.size()) {
      REQUIRE(becomes_readable(queue, 30000));
      for (void* context : queue.take(contexts)) {
        CHECK(seen.insert(context).second);
        CHECK_EQ(*static_cast<int*>(context), (static_cast<int*>(context) - values.data()) * 3);
      }
    }
    CHECK_FALSE(becomes_readable(queue, 20));
  });
}

TEST_CASE("a queue reports a group once, and also requests that are complete or have failed") {
  run_threads(2, {}, [](Communicator& comm) {
    const CompletionQueue queue;
    std::array<void*, 4> contexts{};
    std::vector<int> first{comm.rank() + 1};
    std::vector<int> second{comm.rank() + 10};
    Request request;
    group(
        [&] {
          comm.all_reduce(first);
          comm.all_reduce(second);
        },
        &request);
    for (int round = 0; round < 2; ++round) {
      queue.add(request, &request);
      REQUIRE_EQ(queue.take(contexts, 30).size(), 1);
      CHECK_EQ(contexts[0], &request);
      CHECK_EQ(first[0] * 100 + second[0], 321);
    }
    comm.barrier();
    comm.all_reduce(first, comm.rank() == 0 ? RINGLET_MIN : RINGLET_MAX, {.request = &request});
    queue.add(request, nullptr);
    REQUIRE_EQ(queue.take(contexts, 30).size(), 1);
    expect_error(RINGLET_ERROR_MISMATCH, {"differs"}, [&] { request.test(); });
  });
}

TEST_CASE("a cancelled group starts nothing, and leaves the communicator usable") {
  run_threads(2, {}, [](Communicator& comm) {
    std::vector<int> values{comm.rank() + 1};
    if (comm.rank() == 0) {
      Request request;
      check(ringlet_group_start());
      check(ringlet_group_start());
      comm.all_reduce(values, RINGLET_MAX, {.request = &request});
      expect_error(RINGLET_ERROR_INVALID_USAGE, {"only when its group ends"},
                   [&] { CompletionQueue().add(request, nullptr); });
      check(ringlet_group_cancel());
      expect_error(RINGLET_ERROR_INVALID_USAGE, {"cancelled"}, [&] { request.wait(); });
      CHECK_EQ(ringlet_group_cancel(), RINGLET_ERROR_INVALID_USAGE);
    }
    comm.all_reduce(values);
    CHECK_EQ(values[0], 3);
  });
}

TEST_CASE("a standing receive is timed from the first wait for it") {
  run_threads(2, {}, [](Communicator& comm) {
    std::vector<int> value{0};
    Request matched;
    Request never_matched;
    if (comm.rank() == 1) {
      comm.recv(value, 0, {.request = &matched, .timeout = 0.1, .flags = RINGLET_TIMED_FROM_WAIT});
      comm.recv(
          value, 0,
          {.request = &never_matched, .tag = 1, .timeout = 0.1, .flags = RINGLET_TIMED_FROM_WAIT});
      sleep_seconds(0.4);
      CHECK_FALSE(matched.test());
    }
    comm.barrier();
    const std::vector<int> seven{7};
    if (comm.rank() == 0) comm.send(seven, 1);
    while (!matched.test()) sleep_seconds(0.001);
    CHECK_EQ(value[0], comm.rank() * 7);
    comm.barrier();
    expect_error(RINGLET_ERROR_TIMEOUT, {"tag 1", "rank 0"}, [&] {
      never_matched.wait();
      for (;; sleep_seconds(0.01)) comm.throw_if_failed();
    });
  });
}

TEST_CASE("a collective with no timeout gets one when it holds up another") {
  run_threads(2, {}, [](Communicator& comm) {
    std::vector<int> value{0};
    Request standing;
    expect_error(RINGLET_ERROR_TIMEOUT, {"all_reduce", "rank 0"}, [&] {
      if (comm.rank() == 1) {
        comm.all_reduce(value, RINGLET_SUM,
                        {.request = &standing, .timeout = 0.1, .flags = RINGLET_TIMED_FROM_WAIT});
        comm.barrier();
      }
      for (;; sleep_seconds(0.01)) comm.throw_if_failed();
    });
  });
}

TEST_CASE("a thread sleeps on more links than it may open files") {
  run_processes({0, 0, 0, 0}, {}, [](Communicator& comm) {
    std::vector<Communicator> groups(50);
    std::vector<int> values(groups.size() * 3);
    std::vector<Request> requests(values.size());
    const auto exchange = [&](int pause) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        const int before = (comm.rank() + 1 + static_cast<int>(i % 3)) % 4;
        groups[i / 3].recv(std::span(&values[i], 1), before, {.request = &requests[i]});
      }
      sleep_seconds(0.1 * pause);
      for (std::size_t i = 0; i < values.size(); ++i) {
        const int after = (comm.rank() + 3 - static_cast<int>(i % 3)) % 4;
        const std::vector<int> value{static_cast<int>(i) + pause};
        groups[i / 3].send(value, after);
      }
      for (std::size_t i = 0; i < values.size(); ++i) {
        requests[i].wait();
        CHECK_EQ(values[i], i + pause);
      }
      comm.barrier();
    };
    for (Communicator& group : groups) group = comm.split(0, 0);
    exchange(0);
    rlimit limit{};
    REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    const rlimit low{140, limit.rlim_max};
    REQUIRE(setrlimit(RLIMIT_NOFILE, &low) == 0);
    exchange(2);
    REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    comm.barrier();
  });
}

TEST_CASE("a standing receive outlives its peer, and is cancelled by destroy") {
  for (const bool linked : {false, true}) {
    std::atomic<bool> gone{false};
    run_threads(2, {}, [&](Communicator& comm) {
      std::vector<int> value{5};
      if (linked) comm.rank() == 0 ? comm.send(value, 1) : comm.recv(value, 0);
      comm.barrier();
      if (comm.rank() == 0) {
        comm = {};
        gone = true;
        return;
      }
      while (!gone) sleep_seconds(0.001);
      Request request;
      comm.recv(value, 0, {.request = &request, .flags = RINGLET_TIMED_FROM_WAIT});
      sleep_seconds(0.4);
      comm.throw_if_failed();
      comm = {};
      expect_error(RINGLET_ERROR_INVALID_USAGE, {"destroyed"}, [&] { request.wait(); });
    });
  }
}

TEST_CASE("an interrupted call aborts the communicator") {
  bool grouped = false;
  SUBCASE("alone") {}
  SUBCASE("in a group") { grouped = true; }
  run_threads(2, {}, [&](Communicator& comm) {
    int asked = 0;
    ringlet_options_t options = RINGLET_OPTIONS_INIT;
    options.interrupted = [](void* context) { return ++*static_cast<int*>(context) == 3 ? 1 : 0; };
    options.context = &asked;
    expect_error(RINGLET_ERROR_ABORTED, {"rank 1", "interrupted"}, [&] {
      if (grouped) check(ringlet_group_start());
      if (comm.rank() == 1) check(ringlet_barrier(comm.get(), &options, nullptr));
      if (grouped) check(ringlet_group_end(nullptr));
      for (;; sleep_seconds(0.01)) comm.throw_if_failed();
    });
    CHECK_EQ(asked, comm.rank() * 3);
  });
}

TEST_CASE("an abort that races calls ends each with the right sum or with its error") {
  for (int round = 0; round < 20; ++round) {
    run_threads(2, {}, [&](Communicator& comm) {
      std::atomic<int> calls{0};
      const std::jthread aborter([&] {
        while (comm.rank() == 0 && calls < round) std::this_thread::yield();
        if (comm.rank() == 0) comm.abort("racing");
      });
      expect_error(RINGLET_ERROR_ABORTED, {"rank 0", "racing"}, [&] {
        for (;; ++calls) {
          std::vector<int> value{calls + comm.rank()};
          Request request;
          comm.all_reduce(value, RINGLET_SUM, {.request = calls % 3 == 2 ? &request : nullptr});
          request.wait();
          CHECK_EQ(value[0], 2 * calls + 1);
        }
      });
    });
  }
}

TEST_CASE("a call that cannot start fails every rank, alone or in a group") {
  if (sanitized) return;  // UBSan needs descriptors of its own to check a type
  for (const bool grouped : {false, true}) {
    run_processes({0, 0}, {}, [&](Communicator& comm) {
      std::vector<int> value{1};
      Request request;
      const auto fails = [](const std::function<void()>& action) {
        expect_error(RINGLET_ERROR_SYSTEM, {"rank 1"}, action);
      };
      if (comm.rank() == 1) {
        comm.all_reduce(value);
        const NoDescriptors limit;
        fails([&] {
          if (grouped) return group([&] { comm.all_reduce(value); }, &request);
          comm.all_reduce(value, RINGLET_SUM, {.request = &request});
        });
      }
      fails([&] {
        if (comm.rank() == 0) comm.all_reduce(value);
        comm.all_reduce(value);
      });
    });
  }
}

TEST_CASE("memory that a pending call uses is freed only when the call is complete") {
  constexpr std::size_t count = 1 << 18;
  std::atomic<bool> freed{false};
  run_threads(2, {}, [&](Communicator& comm) {
    int* values = Allocator<int>().allocate(count);
    std::iota(values, values + count, comm.rank() == 0 ? 1 : -7);
    Request request;
    if (comm.rank() == 0) comm.broadcast(std::span(values, count), 0, {.request = &request});
    if (comm.rank() == 0) {
      sleep_seconds(0.05);
      check(ringlet_mem_free(values));
      CHECK_EQ(ringlet_mem_free(values), RINGLET_ERROR_INVALID_ARGUMENT);
      freed = true;
      return request.wait();
    }
    while (!freed) sleep_seconds(0.001);
    comm.broadcast(std::span(values, count), 0);
    std::vector<int> expected(count);
    std::iota(expected.begin(), expected.end(), 1);
    CHECK(std::ranges::equal(std::span(values, count), expected));
    check(ringlet_mem_free(values));
  });
}

TEST_CASE("options of the first release's size are read no further, and the rest are defaults") {
  run_threads(1, {}, [](Communicator& comm) {
    ringlet_options_t options = RINGLET_OPTIONS_INIT;
    options.scale = 3;
    options.flags = ~0ULL;
    int value = 5;
    const auto call = [&] {
      return ringlet_all_reduce(comm.get(), &value, &value, 1, RINGLET_INT32, RINGLET_PREMUL_SUM,
                                &options, nullptr);
    };
    CHECK_EQ(call(), RINGLET_ERROR_INVALID_ARGUMENT);
    options.size = 56;
    CHECK_EQ(call(), RINGLET_SUCCESS);
    CHECK_EQ(value, 15);
    options.size = 48;
    CHECK_EQ(call(), RINGLET_ERROR_INVALID_ARGUMENT);
  });
}
