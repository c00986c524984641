// What a rank's account makes of its counters.
#include "control/monitor/history.hpp"

#include <doctest/doctest.h>

#include <thread>

using namespace ringlet::core;

namespace {

struct Rank {
  void run_collective() {
    counters.begin_collective(false);
    counters.wait_for(1, Clock::now());
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    counters.end_collective();
  }

  // In seconds, over all of the history.
  double total_of(float Account::Part::*field) {
    history.sample(0);
    const Account account = history.account(Clock::now(), window_seconds.back());
    double total = 0;
    for (const Account::Part& part : account.windows.back()) total += part.*field;
    return total * window_seconds.back() / parts_per_window;
  }

  Counters counters{2};
  History history{counters};
};

}  // namespace

TEST_CASE_FIXTURE(Rank, "a wait that the host and the GPU both see counts once") {
  run_collective();
  const Counters::Totals host = counters.totals();
  counters.add_gpu_calls(1, 8, 2 * host.seconds);
  counters.add_gpu_wait(1, host.waited_seconds / 2, false);
  CHECK_EQ(total_of(&Account::Part::in_calls) / host.seconds, doctest::Approx(2));
  CHECK_EQ(total_of(&Account::Part::waiting) / host.waited_seconds, doctest::Approx(1));
}

TEST_CASE_FIXTURE(Rank, "time in which the host and the GPU are both in a receive counts once") {
  {
    const Counters::MessageWait receive(counters, 1);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  const double seconds = counters.totals().seconds;
  counters.add_gpu_calls(1, 8, seconds);
  counters.add_gpu_wait(1, seconds, true);
  CHECK_EQ(total_of(&Account::Part::listening) / seconds, doctest::Approx(1));
}

TEST_CASE_FIXTURE(Rank, "a rank listens only if its receive runs beside another call") {
  run_collective();
  std::optional<Counters::MessageWait> receive(std::in_place, counters, 1);
  CHECK_EQ(total_of(&Account::Part::listening), 0);
  receive.reset();
  run_collective();
  CHECK_EQ(total_of(&Account::Part::listening), 0);
  receive.emplace(counters, 1);
  SUBCASE("on the host") { run_collective(); }
  SUBCASE("on the GPU") { counters.add_gpu_calls(1, 8, 0.001); }
  SUBCASE("in another thread's message") { const Counters::MessageWait other(counters, 1); }
  SUBCASE("and has ended") {
    run_collective();
    receive.reset();
  }
  CHECK_GT(total_of(&Account::Part::listening), 0);
}
