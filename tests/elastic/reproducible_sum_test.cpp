// The sum has the bits of one fixed tree, however the shards are dealt.
#include <ringlet/elastic.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <list>
#include <random>

#include "support/job.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

using Floats = std::vector<float>;

// The magnitudes differ so widely that another order of addition gives other bits.
Floats shard_data(int shard, std::size_t count) {
  std::minstd_rand random(shard + 1);
  Floats data(count);
  for (float& element : data) {
    const auto mantissa = static_cast<float>(random() % (1 << 24)) - (1 << 23);
    element = std::ldexp(mantissa, -static_cast<int>(random() % 12));
  }
  return data;
}

Floats tree_sum(int first, int shards, std::size_t count) {
  if (shards == 1) return shard_data(first, count);
  Floats sum = tree_sum(first, shards / 2, count);
  const Floats rest = tree_sum(first + shards / 2, shards - shards / 2, count);
  for (std::size_t i = 0; i < count; ++i) sum[i] += rest[i];
  return sum;
}

// Cuts the tree into nodes at random, and gives each to any rank. All ranks draw the same numbers.
struct Dealing {
  void deal(int first, int shards) {
    if (shards > 1 && random() % 4 != 0) {
      deal(first + shards / 2, shards - shards / 2);
      deal(first, shards / 2);
    } else if (static_cast<int>(random() % comm.size()) == comm.rank()) {
      inputs.push_back({data.emplace_back(tree_sum(first, shards, count)).data(), first, shards});
    }
  }

  const Communicator& comm;
  std::size_t count;
  std::mt19937 random;
  std::list<Floats> data = {};
  std::vector<ringlet_partial_sum_t> inputs = {};
};

void check_sum(const Communicator& comm, int shards, std::size_t count, unsigned seed) {
  INFO(shards, " shards of ", count, ", seed ", seed);
  Dealing dealing{comm, count, std::mt19937(seed)};
  dealing.deal(0, shards);
  Floats apart(count, std::numeric_limits<float>::quiet_NaN());
  Floats& output = seed % 2 == 1 && !dealing.data.empty() ? dealing.data.back() : apart;
  const ringlet_result_t result = ringlet_reproducible_sum(
      comm.get(), dealing.inputs.data(), static_cast<int>(dealing.inputs.size()), shards,
      output.data(), count, RINGLET_FLOAT32, nullptr);
  INFO(std::string(ringlet_last_error()));
  REQUIRE_EQ(result, RINGLET_SUCCESS);
  CHECK((output == tree_sum(0, shards, count)));
}

void expect_sum_to_fail(const Communicator& comm, std::vector<ringlet_partial_sum_t> inputs,
                        int shards, float* output, ringlet_result_t expected,
                        const std::string& words, const ringlet_options_t* options = nullptr) {
  const ringlet_result_t result =
      ringlet_reproducible_sum(comm.get(), inputs.data(), static_cast<int>(inputs.size()), shards,
                               output, 4, RINGLET_FLOAT32, options);
  const std::string message = ringlet_last_error();
  INFO(message);
  CHECK_EQ(result, expected);
  CHECK_NE(message.find(words), std::string::npos);
}

}  // namespace

TEST_CASE("the test's data shows the order of a sum") {
  Floats in_line = tree_sum(0, 2, 100);
  const Floats third = shard_data(2, 100);
  for (std::size_t i = 0; i < in_line.size(); ++i) in_line[i] += third[i];
  CHECK((in_line != tree_sum(0, 3, 100)));
}

TEST_CASE("a reproducible sum equals the tree's for any ranks and any dealing") {
  for (const int size : {1, 2, 3, 5, 8}) {
    run_threads(size, {}, [](Communicator& comm) {
      unsigned seed = 0;
      for (const int shards : {1, 2, 7, 12, 33}) {
        for (const std::size_t count : {0, 1, 5, 1001}) {
          for (int round = 0; round < 2; ++round) check_sum(comm, shards, count, ++seed);
        }
      }
    });
  }
}

TEST_CASE("a reproducible sum of several pieces is exact, whatever RINGLET_WIRE says") {
  run_threads(2, {"RINGLET_TRANSPORTS=tcp", "RINGLET_WIRE=int4"}, [](Communicator& comm) {
    for (const unsigned seed : {0, 1}) check_sum(comm, 5, (1 << 20) + 3, seed);
  });
}

TEST_CASE("a reproducible sum refuses bad arguments, and the communicator stays usable") {
  run_threads(1, {}, [](Communicator& comm) {
    Floats data(8);
    float* const output = data.data();
    const ringlet_result_t refused = RINGLET_ERROR_INVALID_ARGUMENT;
    expect_sum_to_fail(comm, {{output, 0, 1}}, 0, output, refused, "shards is 0");
    expect_sum_to_fail(comm, {{output, 0, 2}}, 3, output, refused, "no node of the tree over 3");
    expect_sum_to_fail(comm, {{output, 1, 1}}, 1, output, refused, "no node of the tree over 1");
    expect_sum_to_fail(comm, {{nullptr, 0, 1}}, 1, output, refused, "inputs[0].data is null");
    expect_sum_to_fail(comm, {{output, 0, 1}}, 1, nullptr, refused, "output is null");
    expect_sum_to_fail(comm, {{output + 1, 0, 1}}, 1, output, refused, "overlap");
    ringlet_options_t options = RINGLET_OPTIONS_INIT;
    options.wire = RINGLET_WIRE_BF16;
    expect_sum_to_fail(comm, {{output, 0, 1}}, 1, output, refused, "must be exact", &options);
    check_sum(comm, 3, 10, 0);
  });
}

TEST_CASE("a shard that is missing or given twice fails the sum on every rank") {
  const auto expect_mismatch = [](int second_shard, int second_total, const std::string& words) {
    run_threads(2, {}, [&](Communicator& comm) {
      Floats data(4);
      const bool is_first = comm.rank() == 0;
      expect_sum_to_fail(comm, {{data.data(), is_first ? 0 : second_shard, 1}},
                         is_first ? 3 : second_total, data.data(), RINGLET_ERROR_MISMATCH, words);
    });
  };
  expect_mismatch(0, 3, "shard 0 is given twice, by rank 0 and by rank 1");
  expect_mismatch(2, 3, "no rank gives shard 1");
  expect_mismatch(1, 2, "of 2 shards");
}
