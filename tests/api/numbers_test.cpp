// What docs/numerics.md promises of whole calls.
#include <bit>
#include <cmath>
#include <random>
#include <set>

#include "schedule/algorithm.hpp"
#include "support/job.hpp"
#include "tests/kernels/reference.hpp"

using namespace ringlet;
using namespace ringlet::test;
namespace reference = core::reference;

namespace {

float noise(int rank, std::size_t index) {
  std::minstd_rand random(rank * 1000003 + index * 7919 + 1);
  random.discard(2);
  return std::ldexp(static_cast<float>(random() % 255) - 127, static_cast<int>(random() % 24) - 12);
}

}  // namespace

TEST_CASE("all ranks get the same bits from sums that round") {
  for (const std::string& algorithm : core::algorithm_names()) {
    run_threads(7, {"RINGLET_ALGO=" + algorithm, "RINGLET_PIECE_SIZE=1K"}, [&](Communicator& comm) {
      std::vector<float> sums(3001);
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = noise(comm.rank(), i);
      comm.all_reduce(sums);
      std::vector<float> first = sums;
      comm.broadcast(first, 0);
      INFO(algorithm);
      CHECK(sums == first);
    });
  }
}

TEST_CASE("beyond 8 ranks a deterministic sum still runs in rank order and rounds once") {
  constexpr int ranks = 17;
  constexpr core::Type type = core::Type::bfloat16;
  run_threads(ranks, {"RINGLET_DETERMINISTIC=1", "RINGLET_PIECE_SIZE=256"},
              [&](Communicator& comm) {
                for (const std::size_t count : {3, 5001}) {
                  std::vector<std::uint16_t> values(count);
                  std::vector<std::uint16_t> expected(count);
                  for (std::size_t i = 0; i < count; ++i) {
                    values[i] = reference::nearest(type, noise(comm.rank(), i));
                    float sum = noise(0, i);
                    for (int rank = 1; rank < ranks; ++rank) sum += noise(rank, i);
                    expected[i] = reference::nearest(type, sum / ranks);
                  }
                  comm.all_reduce({values.data(), count, RINGLET_BFLOAT16}, RINGLET_AVERAGE);
                  CHECK(values == expected);
                }
              });
}

TEST_CASE("a batch-invariant sum is the same at every position and length") {
  // Beyond 32 ranks the planner takes the other order.
  for (const int ranks : {5, 34}) {
    const Assignments settings{"RINGLET_BATCH_INVARIANT=1", "RINGLET_ALGO=ring",
                               "RINGLET_PIECE_SIZE=4K"};
    run_threads(ranks, settings, [&](Communicator& comm) {
      // The inputs repeat with a period that divides no part or piece.
      std::vector<float> period(61);
      for (std::size_t i = 0; i < period.size(); ++i) period[i] = noise(comm.rank(), i) / 3;
      std::vector<float> sums = period;
      comm.all_reduce(sums);
      std::set<std::string> algorithms;
      for (const std::size_t count : {1, 40000}) {
        std::vector<float> values(count);
        std::vector<float> expected(count);
        for (std::size_t i = 0; i < count; ++i) {
          values[i] = period[i % period.size()];
          expected[i] = sums[i % period.size()];
        }
        comm.all_reduce(values);
        CHECK(values == expected);
        algorithms.insert(ringlet_comm_algorithm(comm.get()));
      }
      CHECK_EQ(algorithms.size(), 2);
    });
  }
}

TEST_CASE("an average of large float16 values does not overflow on the way") {
  for (const std::string& algorithm : core::algorithm_names()) {
    run_threads(4, {"RINGLET_ALGO=" + algorithm}, [&](Communicator& comm) {
      const auto bits = [](double value) {
        return static_cast<std::uint16_t>(reference::nearest(core::Type::float16, value));
      };
      std::vector values(100, bits(49152 + 4096 * comm.rank()));
      comm.all_reduce({values.data(), values.size(), RINGLET_FLOAT16}, RINGLET_AVERAGE);
      INFO(algorithm);
      CHECK(values == std::vector(100, bits(55296)));
    });
  }
}

TEST_CASE("an integer average is the sum divided once") {
  for (const std::string& algorithm : core::algorithm_names()) {
    run_threads(3, {"RINGLET_ALGO=" + algorithm}, [&](Communicator& comm) {
      std::vector<int> values{1, -comm.rank() - 3 * (comm.rank() / 2) - 1, 2};
      comm.all_reduce(values, RINGLET_AVERAGE);
      CHECK(values == std::vector{1, -3, 2});
    });
  }
}
