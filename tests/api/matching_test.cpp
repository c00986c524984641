// Many pending messages: their order, their memory, and what is said about them.
#include <algorithm>
#include <atomic>

#include "support/job.hpp"
#include "transports/journal.hpp"

using namespace ringlet;
using namespace ringlet::test;

TEST_CASE("a message goes to the oldest receive that takes it, wildcard or not") {
  run_threads(2, {}, [](Communicator& comm) {
    if (comm.rank() == 0) {
      comm.barrier();
      for (int value = 0; value < 4; ++value) comm.send(std::span(&value, 1), 1, {.tag = 5});
      return;
    }
    const std::pair<int, int> patterns[] = {{RINGLET_ANY_SOURCE, 5},
                                            {0, RINGLET_ANY_TAG},
                                            {RINGLET_ANY_SOURCE, RINGLET_ANY_TAG},
                                            {0, 5}};
    std::vector<int> values(4, -1);
    std::vector<Request> requests(4);
    for (int i = 0; i < 4; ++i) {
      comm.recv(std::span(&values[i], 1), patterns[i].first,
                {.request = &requests[i], .tag = patterns[i].second});
    }
    comm.barrier();
    for (const Request& request : requests) request.wait();
    CHECK(values == std::vector{0, 1, 2, 3});
  });
}

TEST_CASE("a sender waits once 16 MiB are unmatched, and its messages still match in any order") {
  constexpr int messages = 1400;
  constexpr std::size_t count = 4096;
  for (const std::string& transport : each_transport) {
    std::atomic<bool> counted{false};
    run_threads(2, {transport}, [&](Communicator& comm) {
      std::vector<int> data(messages * count);
      const auto part = [&](int tag) { return std::span(data).subspan(tag * count, count); };
      if (comm.rank() == 1) {
        // Waiting for the last message makes this rank read all the others.
        comm.recv(std::span<int>(), 0, {.tag = messages});
        comm.barrier();
        while (!counted) sleep_seconds(0.001);
        for (int tag = messages; tag-- > 0;) comm.recv(part(tag), 0, {.tag = tag});
        int next = 0;
        CHECK(std::ranges::all_of(data, [&](int value) { return value == next++; }));
        comm.barrier();
        comm.barrier();
        return comm.recv(part(0), 0);
      }
      for (std::size_t i = 0; i < data.size(); ++i) data[i] = static_cast<int>(i);
      std::vector<Request> requests(messages);
      for (int tag = 0; tag < messages; ++tag)
        comm.send(part(tag), 1, {.request = &requests[tag], .tag = tag});
      comm.send(std::span<int>(), 1, {.tag = messages});
      comm.barrier();
      const auto sent =
          std::ranges::count_if(requests, [](auto& request) { return request.test(); });
      CHECK_GT(sent, 900);
      CHECK_LE(sent, 1024);
      counted = true;
      for (const Request& request : requests) request.wait();
      comm.barrier();
      // The credit has come back, so this does not wait for its receive.
      comm.send(part(0), 1);
      comm.barrier();
    });
  }
}

TEST_CASE("ranks that both send before they receive never run out of credit") {
  run_threads(2, {}, [](Communicator& comm) {
    std::vector<int> mine(4096);
    std::vector<int> theirs(4096);
    for (int round = 0; round < 2500; ++round) {
      mine.back() = 2 * round + comm.rank();
      comm.send(mine, 1 - comm.rank());
      comm.recv(theirs, 1 - comm.rank());
      REQUIRE_EQ(theirs.back(), 2 * round + 1 - comm.rank());
    }
  });
}

TEST_CASE("a message's label mismatch spells both labels") {
  run_threads(2, {}, [](Communicator& comm) {
    std::vector<int> value{1};
    expect_error(RINGLET_ERROR_MISMATCH, {"\"gradients\"", "\"weights\""}, [&] {
      if (comm.rank() == 0) {
        comm.send(value, 1, {.label = "gradients", .tag = 1});
        comm.send(value, 1, {.label = "activations", .tag = 2});
        for (;; sleep_seconds(0.01)) comm.throw_if_failed();
      }
      comm.recv(value, 0, {.label = "activations", .tag = 2});
      comm.recv(value, 0, {.label = "weights", .tag = 1});
    });
  });
}

TEST_CASE("many pending messages get one warning") {
  Journal journal;
  run_threads(2, {}, [](Communicator& comm) {
    std::vector<int> values(200);
    std::vector<Request> requests(comm.rank() == 0 ? 0 : values.size());
    expect_error(RINGLET_ERROR_TIMEOUT, {"rank 0"}, [&] {
      group([&] {
        for (std::size_t i = 0; i < requests.size(); ++i)
          comm.recv(std::span(&values[i], 1), 0, {.request = &requests[i], .timeout = 1.5});
      });
      for (const Request& request : requests) request.wait();
      for (;; sleep_seconds(0.01)) comm.throw_if_failed();
    });
  });
  CHECK_EQ(journal.count({"has kept rank 1 waiting"}), 1);
}
