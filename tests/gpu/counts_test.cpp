// What a call executes, as the stand-in counts it.
#include "kernels.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

struct Job {
  std::string kernel;
  Assignments settings;
  std::size_t count;
  bool registered = false;
};

// An all-reduce at 8 ranks. All their kernels start together, so that no peer is late.
StandInCounts count_all_reduce(const Job& job) {
  constexpr int ranks = 8;
  std::optional<Counting> counting;
  std::atomic<bool> queued{false};
  CUevent gate = nullptr;
  run_on_gpus(Ranks::threads, ranks, job.settings, [&](Communicator& comm, Gpu& gpu) {
    if (job.registered) comm.register_memory(gpu.arena, Gpu::arena_bytes);
    const std::span values = gpu.put(terms(comm.rank(), 0, job.count));
    const std::span results = gpu.put(std::vector<float>(job.count), 8 << 20);
    CUgraphExec graph = gpu.capture([&] {
      const auto call = [&] {
        comm.all_reduce(values, results, RINGLET_SUM, {.stream = gpu.stream});
      };
      job.kernel.starts_with("sum") ? walked(comm, gpu, call) : call();
    });
    comm.barrier();
    if (comm.rank() == 0) {
      counting.emplace();
      hold_stream(gpu, queued);
      gpu.inside([&] {
        cu(cuEventCreate(&gate, CU_EVENT_DISABLE_TIMING));
        cu(cuEventRecord(gate, gpu.stream));
      });
    }
    comm.barrier();
    gpu.inside([&] { cu(cuStreamWaitEvent(gpu.stream, gate, 0)); });
    gpu.replay(graph);
    comm.barrier();
    queued = true;
    expect_values(gpu.get(results), sums(ranks, 0, job.count));
    if (comm.rank() == 0) gpu.inside([&] { cu(cuEventDestroy(gate)); });
  });
  const StandInCounts counts = counting->of(job.kernel);
  MESSAGE(job.kernel, ", ", 4 * job.count, " bytes: ", counts.blocks / ranks, " blocks, ",
          counts.barriers, " barriers, ", counts.trips, " trips");
  return counts;
}

// The blocks that all ranks' walkers have for the calls.
unsigned walkers_blocks(int ranks, const Assignments& settings, const GpuBody& calls) {
  const Counting counting;
  run_on_gpus(Ranks::threads, ranks, settings, calls);
  return counting.of("sum_float32").blocks;
}

}  // namespace

// The figures are those of a GPU only with STAND_IN_THREADS=512, which test_ordering.py sets.
TEST_SUITE("full blocks" * doctest::skip()) {
  TEST_CASE("1 KiB passes at most 2 barriers, and makes at most 4 trips to memory") {
    for (const std::string algorithm : {"auto", "one_shot", "direct"}) {
      INFO(algorithm);
      const StandInCounts counts = count_all_reduce(
          {"packets_float32", {"RINGLET_GPU_BLOCKS=2", "RINGLET_ALGO=" + algorithm}, 256});
      CHECK_EQ(counts.blocks, 8);
      CHECK_LE(counts.barriers, algorithm == "one_shot" ? 1 : 2);
      CHECK_LE(counts.trips, 4);
      CHECK_EQ(counts.fences + counts.host_accesses, 0);
    }
    // The same counts show what the walker costs.
    const StandInCounts walker =
        count_all_reduce({"sum_float32", {"RINGLET_GPU_BLOCKS=2", "RINGLET_ALGO=one_shot"}, 256});
    CHECK_GT(walker.barriers, 8);
    CHECK_GT(walker.trips, 4);
  }

  TEST_CASE("two-shot passes at most 6 barriers a piece") {
    const Assignments settings{"RINGLET_GPU_BLOCKS=2", "RINGLET_ALGO=direct",
                               "RINGLET_PIECE_SIZE=5K"};
    for (const unsigned pieces : {1, 2}) {
      for (const bool registered : {false, true}) {
        const StandInCounts counts = count_all_reduce(
            {"bulk_float32", settings, std::size_t{2} * pieces * 8 * 1280, registered});
        CHECK_EQ(counts.blocks, 16);
        CHECK_EQ(counts.barriers, 3 + 3 * pieces);
        CHECK_EQ(counts.host_accesses, 0);
      }
    }
  }
}

TEST_CASE("messages, proxied calls and all_to_all are spread over many blocks" *
          doctest::test_suite("stand-in")) {
  constexpr std::size_t count = 16 * 512;
  const auto message = [](Communicator& comm, Gpu& gpu) {
    const std::span values = gpu.put(terms(comm.rank(), 0, count));
    if (comm.rank() == 0) comm.send(values, 1, {.stream = gpu.stream});
    if (comm.rank() == 1) comm.recv(values, 0, {.stream = gpu.stream});
    expect_values(gpu.get(values), terms(0, 0, count));
  };
  CHECK_EQ(walkers_blocks(2, {"RINGLET_PIECE_SIZE=2K"}, message), 2 * 8);

  const auto sum = [](Communicator& comm, Gpu& gpu) {
    const std::span values = gpu.put(terms(comm.rank(), 0, count));
    comm.all_reduce(values, RINGLET_SUM, {.stream = gpu.stream});
    expect_values(gpu.get(values), sums(2, 0, count));
  };
  CHECK_EQ(walkers_blocks(2, {"RINGLET_TRANSPORTS=tcp", "RINGLET_ALGO=one_shot"}, sum), 2 * 16);

  // One piece needs one wire to each peer, as any call does above 128 ranks.
  const auto exchange = [](Communicator& comm, Gpu& gpu) {
    const std::span output = gpu.put(std::vector<float>(4), 1 << 20);
    comm.all_to_all(gpu.put(terms(comm.rank(), 0, 4)), output, {.stream = gpu.stream});
    std::vector<float> expected(4);
    for (int rank = 0; rank < 4; ++rank) expected[rank] = terms(rank, 0, 4)[comm.rank()];
    expect_values(gpu.get(output), expected);
  };
  CHECK_EQ(walkers_blocks(4, {"RINGLET_GPU_BLOCKS=4"}, exchange), 4 * 4);
}

TEST_CASE("a group's blocks all fit beside those of another rank on the same GPU") {
  const Assignments settings{"RINGLET_GPU_BLOCKS=64", "RINGLET_PIECE_SIZE=256",
                             "RINGLET_ALGO=one_shot"};
  const Counting counting;
  run_on_gpus(Ranks::threads_on_one_gpu, 2, settings, [](Communicator& comm, Gpu& gpu) {
    constexpr std::size_t count = 64 * 64;
    const std::span values = gpu.put(terms(comm.rank(), 0, count));
    const std::span sent = gpu.put(terms(comm.rank(), 1, count), 1 << 20);
    const std::span received = gpu.put(std::vector<float>(count), 2 << 20);
    const Options options{.stream = gpu.stream};
    group([&] {
      comm.all_reduce(values, RINGLET_SUM, options);
      comm.all_reduce(values, RINGLET_MAX, options);
      comm.send(sent, 1 - comm.rank(), options);
      comm.recv(received, 1 - comm.rank(), options);
    });
    expect_values(gpu.get(values), sums(2, 0, count));
    expect_values(gpu.get(received), terms(1 - comm.rank(), 1, count));
  });
  if (on_stand_in()) CHECK_EQ(counting.of("any").blocks, 132);
}
