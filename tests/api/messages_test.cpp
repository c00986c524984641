// Send and receive.
#include <numeric>
#include <set>

#include "support/job.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

std::vector<int> message(int first, std::size_t count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first * 1000003);
  return values;
}

void on_each_transport(int size, const Body& body) {
  for (const std::string& transport : each_transport)
    run_threads(size, {transport, "RINGLET_PIECE_SIZE=32K"}, body);
}

// Around the limits of a cache line, an inline slot, an eager message and a piece.
constexpr std::size_t lengths[] = {0, 1, 4, 5, 512, 513, 4096, 4097, 8192, 8193, 300001};

}  // namespace

TEST_CASE("messages of every length go around a ring, and to the rank itself") {
  for (const int size : {1, 2, 3}) {
    on_each_transport(size, [&](Communicator& comm) {
      const int from = (comm.rank() + size - 1) % size;
      for (const std::size_t count : lengths) {
        const std::vector<int> values = message(comm.rank(), count);
        const std::vector<int, Allocator<int>> mappable(values.begin(), values.end());
        for (const Input input : {Input(values), Input(mappable)}) {
          std::vector<int> got(count, -1);
          group([&] {
            comm.send(input, (comm.rank() + 1) % size);
            comm.recv(got, from);
          });
          CHECK(got == message(from, count));
        }
      }
    });
  }
}

TEST_CASE("tags match messages out of order, and equal tags keep their order") {
  on_each_transport(2, [](Communicator& comm) {
    const std::size_t count = std::size(lengths);
    std::vector<Request> requests(2 * count);
    std::vector<std::vector<int>> buffers;
    for (std::size_t i = 0; i < 2 * count; ++i) {
      buffers.push_back(message(comm.rank() == 0 ? static_cast<int>(i) : -1, lengths[i / 2]));
    }
    for (std::size_t step = 0; step < 2 * count; ++step) {
      const std::size_t i = comm.rank() == 0 ? step : 2 * (count - 1 - step / 2) + step % 2;
      const auto tag = static_cast<std::int64_t>(i / 2) << 40;
      if (comm.rank() == 0) comm.send(buffers[i], 1, {.request = &requests[i], .tag = tag});
      if (comm.rank() == 1) comm.recv(buffers[i], 0, {.tag = tag});
    }
    for (std::size_t i = 0; i < 2 * count; ++i) {
      requests[i].wait();
      CHECK(buffers[i] == message(static_cast<int>(i), lengths[i / 2]));
    }
  });
}

TEST_CASE("a receive from any source, with any tag, reports what it got") {
  on_each_transport(4, [](Communicator& comm) {
    const auto length = [](int rank) { return std::size_t{3} << (5 * rank); };
    if (comm.rank() != 0) {
      const std::vector<int> values = message(comm.rank(), length(comm.rank()));
      return comm.send(values, 0, {.tag = 10 + comm.rank()});
    }
    std::set<int> sources;
    for (int i = 1; i < comm.size(); ++i) {
      std::vector<int> got(100000, -1);
      ringlet_status_t status{};
      comm.recv(got, RINGLET_ANY_SOURCE, {.tag = RINGLET_ANY_TAG}, &status);
      std::vector<int> expected = message(status.source, length(status.source));
      CHECK_EQ(status.count, expected.size());
      CHECK_EQ(status.tag, 10 + status.source);
      expected.resize(got.size(), -1);
      CHECK(got == expected);
      sources.insert(status.source);
    }
    CHECK(sources == std::set{1, 2, 3});
  });
}

TEST_CASE("small messages outlive their sender's communicator") {
  on_each_transport(2, [](Communicator& comm) {
    if (comm.rank() == 1) sleep_seconds(0.3);
    for (int i = 0; i < 10; ++i) {
      std::vector<int> values = message(comm.rank() == 0 ? i : -1, 100);
      if (comm.rank() == 0) comm.send(values, 1);
      if (comm.rank() == 1) comm.recv(values, 0);
      CHECK(values == message(i, 100));
    }
  });
}

TEST_CASE("a sender that runs far ahead loses nothing") {
  on_each_transport(2, [](Communicator& comm) {
    if (comm.rank() == 1) sleep_seconds(0.1);
    int wrong = 0;
    for (int i = 0; i < 2000; ++i) {
      std::vector<int> values = message(comm.rank() == 0 ? i : -1, lengths[i % 7]);
      if (comm.rank() == 0) comm.send(values, 1);
      if (comm.rank() == 1) comm.recv(values, 0);
      wrong += values != message(i, values.size());
    }
    CHECK_EQ(wrong, 0);
  });
}

TEST_CASE("a pending receive holds up no collective") {
  on_each_transport(2, [](Communicator& comm) {
    std::vector<int> got(50000);
    Request request;
    comm.recv(got, 1 - comm.rank(), {.request = &request});
    CHECK_FALSE(request.test(0.01));
    std::vector<int> sum{comm.rank() + 1};
    comm.all_reduce(sum);
    CHECK_EQ(sum[0], 3);
    const std::vector<int> values = message(comm.rank(), got.size());
    comm.send(values, 1 - comm.rank());
    request.wait();
    CHECK(got == message(1 - comm.rank(), got.size()));
  });
}

TEST_CASE("a message that differs from its receive is an error, and is not stored") {
  on_each_transport(2, [](Communicator& comm) {
    std::vector<int> values = message(comm.rank(), 8);
    expect_error(RINGLET_ERROR_MISMATCH,
                 {"rank 0 called send(int32[8])", "rank 1 called recv(float32[8])"}, [&] {
                   if (comm.rank() == 0) comm.send(values, 1);
                   if (comm.rank() == 1) comm.recv({values.data(), 8, RINGLET_FLOAT32}, 0);
                   comm.barrier();
                 });
    CHECK(values == message(comm.rank(), 8));
  });
}
