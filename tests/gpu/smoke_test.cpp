// The first thing that scripts/gpu-check runs. Each case adds one mechanism to the one before, so
// the first failure says which of them does not work.
#include "gpu.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

void check_sums(Ranks kind, int size, bool in_graph) {
  run_on_gpus(kind, size, {}, [&](Communicator& comm, Gpu& gpu) {
    for (const std::size_t count : {256, 70001}) {
      std::vector<float> own(count);
      std::vector<float> expected(count);
      for (std::size_t i = 0; i < count; ++i) {
        own[i] = static_cast<float>(i + comm.rank());
        for (int rank = 0; rank < size; ++rank) expected[i] += static_cast<float>(i + rank);
      }
      const std::span values = gpu.put(own);
      const auto call = [&] { comm.all_reduce(values, RINGLET_SUM, {.stream = gpu.stream}); };
      if (in_graph) {
        CUgraphExec graph = gpu.capture(call);
        comm.barrier();
        gpu.replay(graph);
      } else {
        call();
      }
      CHECK(gpu.get(values) == expected);
      comm.throw_if_failed();
    }
  });
}

}  // namespace

TEST_SUITE_BEGIN("smoke");

TEST_CASE("a kernel loads and runs") { check_sums(Ranks::threads, 1, false); }
TEST_CASE("two threads' kernels meet") { check_sums(Ranks::threads, 2, false); }
TEST_CASE("two threads' graphs meet") { check_sums(Ranks::threads, 2, true); }
TEST_CASE("two processes' kernels meet") { check_sums(Ranks::processes, 2, false); }

TEST_SUITE_END();
