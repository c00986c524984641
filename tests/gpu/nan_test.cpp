// A call that fails, and every call queued behind it, leaves NaN in its floating-point output.
#include <atomic>
#include <cmath>

#include "kernels.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

const Assignments small{"RINGLET_PIECE_SIZE=8192", "RINGLET_GPU_BLOCKS=2", "RINGLET_ALGO=direct"};

struct Choice {
  std::size_t count;
  ringlet_op_t op;
};

// Queues the calls on every rank but the last, which then aborts. They must have run before.
void abort_under(const Communicator& comm, Gpu& gpu, std::atomic<int>& queued,
                 const std::function<void()>& calls) {
  if (comm.rank() + 1 < comm.size()) calls();
  ++queued;
  while (queued < comm.size()) sleep_seconds(0.001);
  if (comm.rank() + 1 == comm.size()) comm.abort("enough");
  gpu.finish();
}

}  // namespace

TEST_CASE("ranks that disagree get NaN and an error, whichever kernels they chose") {
  // By the packet kernel, the bulk kernel and the walker, in one block and in two.
  const std::pair<Choice, Choice> pairs[] = {
      {{600, RINGLET_SUM}, {600, RINGLET_MAX}},     {{600, RINGLET_SUM}, {600, RINGLET_AVERAGE}},
      {{3000, RINGLET_SUM}, {5, RINGLET_SUM}},      {{3000, RINGLET_SUM}, {30000, RINGLET_SUM}},
      {{30000, RINGLET_SUM}, {30000, RINGLET_MIN}}, {{30000, RINGLET_SUM}, {30001, RINGLET_SUM}}};
  for (const auto& pair : pairs) {
    run_on_gpus(Ranks::threads, 3, small, [&](Communicator& comm, Gpu& gpu) {
      const Choice own = comm.rank() < 2 ? pair.first : pair.second;
      INFO(pair.first.count, " against ", pair.second.count);
      const std::span memory = gpu.put(terms(comm.rank(), 0, own.count + 2));
      const std::span values = memory.subspan(1, own.count);
      comm.all_reduce(values.first(1), RINGLET_SUM, {.stream = gpu.stream});
      CUgraphExec graph =
          gpu.capture([&] { comm.all_reduce(values, own.op, {.stream = gpu.stream}); });
      comm.barrier();
      // The second replay is skipped, and must not leave the new inputs as if they were results.
      for (int round = 0; round < 2; ++round) {
        std::vector before = terms(comm.rank(), round, memory.size());
        gpu.put(before);
        gpu.replay(graph);
        const std::vector after = gpu.get(memory);
        expect_nans(std::span(after).subspan(1, own.count));
        expect_values({after.front(), after.back()}, {before.front(), before.back()});
      }
      expect_error(RINGLET_ERROR_MISMATCH, {"GPU call #2 differs"}, [&] {
        comm.throw_if_failed();
        comm.barrier();
      });
    });
  }
}

TEST_CASE("an abort leaves NaN in each output of a group, and changes nothing else") {
  std::atomic<int> queued{0};
  run_on_gpus(Ranks::threads, 2, small, [&](Communicator& comm, Gpu& gpu) {
    const std::vector before = terms(comm.rank(), 0, 20000);
    const std::span all = gpu.put(before);
    const Options options{.stream = gpu.stream};
    const std::vector<std::size_t> counts{3, 5};
    const std::vector<std::size_t> offsets{20, 1};
    const auto calls = [&] {
      group([&] {
        comm.all_gather(all.subspan(10 * comm.rank(), 10), all.first(20), options);
        comm.broadcast(all.subspan(100, 10), 0, options);
        comm.all_reduce({&all[200], 10, RINGLET_INT32}, RINGLET_SUM, options);
        comm.all_gatherv(all.subspan(300, counts[comm.rank()]), all.subspan(400, 30),
                         {counts, offsets}, options);
        comm.send(all.subspan(1000, 9000), 1 - comm.rank(), options);
        comm.recv(all.subspan(10001, 9000), 1 - comm.rank(), options);
        comm.send({&all[500], 40, RINGLET_UINT8}, 1 - comm.rank(), options);
        comm.recv({&all[600], 40, RINGLET_UINT8}, 1 - comm.rank(), options);
      });
    };
    calls();
    gpu.put(before);
    abort_under(comm, gpu, queued, calls);
    if (comm.rank() == 1) return;
    std::vector after = gpu.get(all);
    for (const auto& [first, count] :
         {std::pair{10, 10}, {420, 3}, {401, 5}, {600, 10}, {10001, 9000}}) {
      expect_nans(std::span(after).subspan(first, count));
      std::copy_n(&before[first], count, &after[first]);
    }
    expect_values(after, before);
  });
}

TEST_CASE("every float type has a NaN after a failure") {
  std::atomic<int> queued{0};
  run_on_gpus(Ranks::threads, 2, small, [&](Communicator& comm, Gpu& gpu) {
    const std::array types{RINGLET_FLOAT8_E4M3, RINGLET_FLOAT8_E5M2, RINGLET_FLOAT16,
                           RINGLET_BFLOAT16,    RINGLET_FLOAT32,     RINGLET_FLOAT64};
    const auto calls = [&] {
      for (std::size_t i = 0; i < types.size(); ++i)
        comm.all_reduce({gpu.arena + 1000 * i + 8, 37, types[i]}, RINGLET_SUM,
                        {.stream = gpu.stream});
    };
    calls();
    Bytes expected(1000 * types.size());
    gpu.upload(gpu.arena, expected);
    abort_under(comm, gpu, queued, calls);
    // All ones: a full exponent and a full mantissa.
    for (std::size_t i = 0; comm.rank() == 0 && i < types.size(); ++i)
      std::fill_n(&expected[1000 * i + 8], 37 * ringlet_type_size(types[i]), std::byte{0xff});
    CHECK(gpu.download(gpu.arena, expected.size()) == expected);
  });
}
