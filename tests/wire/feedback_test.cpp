// Error feedback, in a call and in the reducer.
#include <algorithm>
#include <ringlet/ddp.hpp>

#include "samples.hpp"
#include "support/job.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

constexpr std::size_t count = 1001;

std::vector<float> gradient(int rank, int step) {
  const std::vector<double> drawn =
      samples(core::Type::float32, Spread::normal, count, 100 * step + rank);
  return {drawn.begin(), drawn.end()};
}

std::span<float> floats(Output view) { return {static_cast<float*>(view.data), view.count}; }

// The same for both of its gradients. Gives the second one's average.
std::vector<float> pass(Reducer& reducer, const std::vector<float>& values) {
  reducer.ready(0, values);
  reducer.ready(1, values);
  reducer.finish();
  const std::span average = floats(reducer.slot(1));
  return {average.begin(), average.end()};
}

void with_reducers(const std::function<void(Reducer&, Reducer&, int)>& body) {
  run_threads(3, {}, [&](Communicator& comm) {
    const std::vector<Gradient> gradients{{"a", count}, {"b", count}};
    Reducer one(comm.get(), gradients, {.bucket_bytes = 1});
    Reducer other(comm.get(), gradients, {.bucket_bytes = 1});
    CHECK_EQ(one.residual(0).count, 0);
    one.set_wire(RINGLET_WIRE_INT4);
    other.set_wire(RINGLET_WIRE_INT4);
    body(one, other, comm.rank());
  });
}

}  // namespace

TEST_CASE("the results so far and the ranks' residuals add up to the exact sums") {
  for (const int ranks : {2, 10}) {
    run_threads(ranks, {"RINGLET_PIECE_SIZE=256"}, [&](Communicator& comm) {
      std::vector<float> residual(count);
      std::vector<double> missing(count);
      for (int step = 0; step < 6; ++step) {
        std::vector<float> values = gradient(comm.rank(), step);
        for (std::size_t i = 0; i < count; ++i) missing[i] += values[i];
        const bool averages = step % 2 == 0;
        comm.all_reduce(values, averages ? RINGLET_AVERAGE : RINGLET_SUM,
                        {.wire = RINGLET_WIRE_INT4, .residual = residual.data()});
        for (std::size_t i = 0; i < count; ++i) missing[i] -= values[i] / (averages ? 1.0 : ranks);
      }
      CHECK_GT(std::ranges::max(residual), 0.05);
      for (std::size_t i = 0; i < count; ++i) missing[i] -= residual[i];
      comm.all_reduce(missing);
      for (const double value : missing) REQUIRE_LT(std::abs(value), 1e-4);
    });
  }
}

TEST_CASE("a reducer sends in later passes what it has rounded away") {
  with_reducers([](Reducer& reducer, Reducer& /*other*/, int rank) {
    std::vector<float> total = pass(reducer, gradient(rank, 0));
    for (int step = 0; step < 8; ++step) {
      const std::vector<float> more = pass(reducer, std::vector<float>(count));
      for (std::size_t i = 0; i < count; ++i) total[i] += more[i];
    }
    const std::vector<float> own[] = {gradient(0, 0), gradient(1, 0), gradient(2, 0)};
    for (std::size_t i = 0; i < count; ++i)
      REQUIRE_LT(std::abs(total[i] - (own[0][i] + own[1][i] + own[2][i]) / 3), 1e-5);
  });
}

TEST_CASE("a pass that overflows in one bucket leaves nothing behind in any") {
  // The last element shares its scale with the padding.
  for (const std::size_t element : {std::size_t{77}, count - 1}) {
    with_reducers([&](Reducer& reducer, Reducer& fresh, int rank) {
      std::vector<float> huge = gradient(rank, 0);
      for (float& value : huge) value *= 1e30F;
      reducer.ready(1, huge);
      if (rank == 2) huge[element] = INFINITY;
      reducer.ready(0, huge);
      reducer.finish();
      CHECK(!std::isfinite(floats(reducer.slot(0))[element]));
      const std::vector<float> next = pass(reducer, gradient(rank, 1));
      CHECK(next == pass(fresh, gradient(rank, 1)));
      CHECK(std::ranges::equal(floats(reducer.slot(0)), floats(fresh.slot(0))));
    });
  }
}

TEST_CASE("a pass that is forgotten leaves no NaN in the padding") {
  with_reducers([](Reducer& reducer, Reducer& /*other*/, int /*rank*/) {
    const std::vector<float> spoilt(count, NAN);
    reducer.ready(0, spoilt);
    reducer.reset();
    CHECK_EQ(reducer.padding(0).count, 23);
    CHECK_EQ(std::ranges::count(floats(reducer.padding(0)), 0.0F), 23);
  });
}

TEST_CASE("a reducer with restored residuals goes on with the same bits") {
  with_reducers([](Reducer& reducer, Reducer& restored, int rank) {
    pass(reducer, gradient(rank, 0));
    for (const std::size_t index : {0, 1}) {
      REQUIRE_EQ(reducer.residual(index).count, count);
      std::ranges::copy(floats(reducer.residual(index)), floats(restored.residual(index)).begin());
    }
    const std::vector<float> next = pass(reducer, gradient(rank, 1));
    CHECK(next == pass(restored, gradient(rank, 1)));
  });
}
