// Small calls that are made again and again, whose resolved steps the executor keeps.
#include "support/job.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

float value_of(int rank, int round, std::size_t index) {
  return static_cast<float>(8 * (1000 * rank + 7 * round + static_cast<int>(index)));
}

std::vector<float> input_of(int rank, int round, std::size_t count) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = value_of(rank, round, i);
  return values;
}

std::vector<float> sums_of(int ranks, int round, std::size_t first, std::size_t count) {
  std::vector<float> sums(count);
  for (std::size_t i = 0; i < count; ++i) {
    for (int rank = 0; rank < ranks; ++rank) sums[i] += value_of(rank, round, first + i);
  }
  return sums;
}

// In new buffers each time. A rank that is `queued` uses requests.
void make_each_call(Communicator& comm, int round, std::size_t count, bool queued) {
  const int rank = comm.rank();
  const int size = comm.size();
  const int root = round / 3 % size;
  const std::vector<float> own = input_of(rank, round, count);
  const std::vector<float> blocks = input_of(rank, round, count * size);
  std::vector<float> everyones;
  std::vector<float> for_me;
  for (int other = 0; other < size; ++other) {
    for (std::size_t i = 0; i < count; ++i) {
      everyones.push_back(value_of(other, round, i));
      for_me.push_back(value_of(other, round, rank * count + i));
    }
  }
  const auto expect = [&](const std::vector<float>& right, bool receives, const auto& call) {
    std::vector<float> output(right.size(), -1);
    Request request;
    call(output, Options{.request = queued ? &request : nullptr});
    request.wait();
    if (receives) CHECK(output == right);
  };
  std::vector<float> sums = sums_of(size, round, 0, count);
  expect(sums, true, [&](auto& out, auto how) { comm.all_reduce(own, out, RINGLET_SUM, how); });
  expect(sums, true, [&](auto& out, auto how) { comm.all_reduce(out = own, RINGLET_SUM, how); });
  expect(sums, rank == root,
         [&](auto& out, auto how) { comm.reduce(own, out, RINGLET_SUM, root, how); });
  for (float& sum : sums) sum /= static_cast<float>(size);
  expect(sums, true, [&](auto& out, auto how) { comm.all_reduce(own, out, RINGLET_AVERAGE, how); });
  expect(input_of(root, round, count), true,
         [&](auto& out, auto how) { comm.broadcast(own, out, root, how); });
  expect(everyones, rank == root, [&](auto& out, auto how) { comm.gather(own, out, root, how); });
  expect(everyones, true, [&](auto& out, auto how) { comm.all_gather(own, out, how); });
  expect(sums_of(1, round, rank * count, count), true,
         [&](auto& out, auto how) { comm.scatter(blocks, out, 0, how); });
  expect(sums_of(size, round, rank * count, count), true,
         [&](auto& out, auto how) { comm.reduce_scatter(blocks, out, RINGLET_SUM, how); });
  expect(for_me, true, [&](auto& out, auto how) { comm.all_to_all(out = blocks, out, how); });
}

}  // namespace

TEST_CASE("a repeated call is right in every algorithm, beside a rank that uses requests") {
  for (const char* algorithm :
       {"one_shot", "direct", "doubling", "halving", "ring", "tree", "chain"}) {
    for (const int size : {1, 2, 3, 4}) {
      INFO(std::string(algorithm), " at ", size, " ranks");
      run_threads(size, {std::string("RINGLET_ALGO=") + algorithm}, [&](Communicator& comm) {
        for (const std::size_t count : {1, 3, 5, 512, 513, 2048, 2049}) {
          for (int round = 0; round < 5; ++round)
            make_each_call(comm, round, count, round == 4 && comm.rank() == 1);
        }
      });
    }
  }
}

TEST_CASE("more kinds of call than the table holds do not mix") {
  run_threads(2, {}, [](Communicator& comm) {
    for (int round = 0; round < 2; ++round) {
      for (std::size_t count = 1; count < 100; ++count) make_each_call(comm, round, count, false);
    }
  });
}

TEST_CASE("a repeated call goes on where it was, after a long wait at any step") {
  run_threads(3, {"RINGLET_ALGO=ring"}, [](Communicator& comm) {
    for (int round = 0; round < 9; ++round) {
      if (round >= 3 && comm.rank() == round % 3) sleep_seconds(0.01);
      // In place, so a step that was taken twice would show.
      std::vector<float> values = input_of(comm.rank(), round, 48);
      comm.all_reduce(values);
      CHECK(values == sums_of(3, round, 0, 48));
    }
  });
}

TEST_CASE("a sender that repeats a call waits for room, and loses nothing") {
  run_threads(2, {}, [](Communicator& comm) {
    for (const std::size_t count : {2, 1000}) {
      for (int round = 0; round < 400; ++round) {
        if (comm.rank() == 1 && round == 2) sleep_seconds(0.05);
        std::vector<float> values = input_of(comm.rank(), round, count);
        comm.broadcast(values, 0);
        CHECK(values == input_of(0, round, count));
      }
    }
  });
}

TEST_CASE("ranks that repeat different calls learn who called what") {
  run_threads(2, {}, [](Communicator& comm) {
    std::vector<float> values(4);
    for (int round = 0; round < 2; ++round) {
      for (const ringlet_op_t op : {RINGLET_SUM, RINGLET_MAX}) comm.all_reduce(values, op);
    }
    expect_error(RINGLET_ERROR_MISMATCH, {"call #5 differs", "sum", "max"},
                 [&] { comm.all_reduce(values, comm.rank() == 0 ? RINGLET_SUM : RINGLET_MAX); });
  });
}

TEST_CASE("a repeated call that only sends fails after an abort") {
  run_threads(1, {}, [](Communicator& comm) {
    std::vector<float> values(4);
    comm.broadcast(values, 0);
    comm.abort("enough");
    expect_error(RINGLET_ERROR_ABORTED, {"enough"}, [&] { comm.broadcast(values, 0); });
  });
}
