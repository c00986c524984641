#include <algorithm>
#include <numeric>
#include <ringlet/ddp.hpp>

#include "support/job.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

const std::vector<Gradient> gradients{
    {"a", 3000}, {"b", 7, RINGLET_FLOAT64}, {"c", 0}, {"d", 500}, {"e", 1}};
const ReducerOptions small{.model = "net", .bucket_bytes = 2000};

// Multiples of 3, whose averages over three ranks are exact.
float value(int rank, std::size_t index, std::size_t element) {
  return static_cast<float>(3 * (rank * 1000 + index * 100 + element % 97));
}

void add(const Reducer& reducer, std::size_t index, int rank, bool overwrite) {
  const Output slot = reducer.slot(index);
  const auto fill = [&]<typename T>(T* elements) {
    for (std::size_t i = 0; i < slot.count; ++i)
      elements[i] = (overwrite ? 0 : elements[i]) + value(rank, index, i);
  };
  slot.type == RINGLET_FLOAT32 ? fill(static_cast<float*>(slot.data))
                               : fill(static_cast<double*>(slot.data));
}

double last_of(const Reducer& reducer, std::size_t index) {
  const Output slot = reducer.slot(index);
  return slot.type == RINGLET_FLOAT32 ? static_cast<float*>(slot.data)[slot.count - 1]
                                      : static_cast<double*>(slot.data)[slot.count - 1];
}

}  // namespace

TEST_CASE("a reducer averages gradients that become ready in any order") {
  run_threads(3, {}, [](Communicator& comm) {
    Reducer reducer(comm.get(), gradients, small);
    CHECK_EQ(reducer.bucket_count(), 4);
    for (std::size_t pass = 0; pass < 3; ++pass) {
      for (std::size_t turn = 0; turn < gradients.size(); ++turn) {
        const std::size_t index = (turn + pass + comm.rank()) % gradients.size();
        add(reducer, index, comm.rank(), true);
        reducer.ready(index);
      }
      CHECK(reducer.finish() == std::vector(5, true));
      for (const std::size_t index : {0, 1, 3, 4})
        CHECK_EQ(last_of(reducer, index), value(1, index, gradients[index].count - 1));
    }
  });
}

TEST_CASE(
    "a reducer takes skipped gradients, copied ones, and more for a bucket that has started") {
  run_threads(3, {}, [](Communicator& comm) {
    Reducer reducer(comm.get(), gradients, small);
    add(reducer, 0, comm.rank(), true);
    reducer.ready(0);
    if (comm.rank() == 2) {
      CHECK(reducer.reopen(0));
      add(reducer, 0, 2, false);
      reducer.ready(0);
    }
    const std::vector<float> nine{9};
    comm.rank() == 1 ? reducer.ready(4, nine) : reducer.skip(4);
    expect_error(RINGLET_ERROR_INVALID_USAGE, {"gradient e is ready twice"},
                 [&] { reducer.ready(4); });
    expect_error(RINGLET_ERROR_INVALID_ARGUMENT, {"d is float32[1], but must be float32[500]"},
                 [&] { reducer.ready(3, nine); });
    expect_error(RINGLET_ERROR_INVALID_USAGE, {"gradient b is neither"}, [&] { reducer.finish(); });
    for (const std::size_t index : {1, 2, 3}) reducer.skip(index);
    CHECK(reducer.finish() == std::vector{true, false, false, false, true});
    CHECK_EQ(last_of(reducer, 0), value(1, 0, 2999) + value(2, 0, 2999) / 3);
    CHECK_EQ(last_of(reducer, 4), 3);
  });
}

TEST_CASE("a reducer copies a large model's gradients whole, from any address") {
  run_threads(1, {}, [](Communicator& comm) {
    const std::size_t count = 20'003;
    Reducer reducer(comm.get(), {{"odd", count}, {"moved", count}, {"rest", 8 << 20}});
    std::vector<float> values(count + 1);
    std::iota(values.begin(), values.end(), 1.0F);
    const auto slot = [&](std::size_t index) {
      return std::span(static_cast<float*>(reducer.slot(index).data), count + 1);
    };
    reducer.ready(0, std::span(values).subspan(1));
    CHECK(std::ranges::equal(slot(0).first(count), std::span(values).subspan(1)));
    CHECK_EQ(slot(0)[count], 0);
    std::ranges::copy(values, slot(1).begin());  // the last one lies in the slot's padding
    reducer.ready(1, slot(1).subspan(1));
    CHECK(std::ranges::equal(slot(1).first(count), slot(0).first(count)));
  });
}

TEST_CASE("a reducer tells whether a bucket has started, and merges the ranks' notes") {
  run_threads(3, {}, [](Communicator& comm) {
    Reducer reducer(comm.get(), gradients, small);
    reducer.skip(4);
    CHECK_FALSE(reducer.has_started());
    for (const std::size_t index : {0, 1, 2, 3}) reducer.ready(index);
    CHECK(reducer.has_started());
    std::vector<std::uint8_t> notes{0, static_cast<std::uint8_t>(1 << comm.rank())};
    CHECK(reducer.finish(notes) == std::vector{true, true, true, true, false});
    CHECK(notes == std::vector<std::uint8_t>{0, 7});
    CHECK_FALSE(reducer.has_started());
  });
}

TEST_CASE("reducers that differ are told where") {
  run_threads(2, {}, [](Communicator& comm) {
    expect_error(RINGLET_ERROR_INVALID_ARGUMENT, {"gradient n has the type int32"}, [&] {
      Reducer(comm.get(), {{"n", 1, RINGLET_INT32}});
    });
    std::vector<Gradient> own = gradients;
    own[3].count += comm.rank();
    expect_error(RINGLET_ERROR_MISMATCH, {"net, d is float32[500]", "net, d is float32[501]"},
                 [&] { Reducer(comm.get(), own, small); });
  });
}
