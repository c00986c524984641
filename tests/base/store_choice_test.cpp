#include "runtime/host/store_choice.hpp"

#include <doctest/doctest.h>

namespace ringlet::core {
namespace {

// How many of 1,000 copies stream, at these costs.
int streamed(StoreChoice& choice, double cached_cost, double streamed_cost) {
  int count = 0;
  for (int copy = 0; copy < 1000; ++copy) {
    const double interruption = copy % 97 == 0 ? 100 : 0;
    count += choice.streams() ? 1 : 0;
    choice.note(interruption + (choice.streams() ? streamed_cost : cached_cost));
  }
  return count;
}

TEST_CASE("slots are written the quicker way, as the cores move apart and together") {
  StoreChoice choice;
  CHECK_LT(streamed(choice, 1, 2), 30);
  CHECK_GT(streamed(choice, 8, 2), 970);
  CHECK_LT(streamed(choice, 1, 2), 150);
  CHECK_LT(streamed(choice, 2.2, 2), 30);
}

}  // namespace
}  // namespace ringlet::core
