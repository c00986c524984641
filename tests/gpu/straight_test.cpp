// The straight-line kernels: their bits, their frames beside the walker's, and what they execute.
#include <atomic>
#include <cstdlib>

#include "kernels.hpp"
#include "support/build.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

using core::Collective;
using core::Op;
using core::Type;

// Any bits at all, at lengths around one flagged frame and around several pieces.
std::vector<Drill> straight_drills(const std::string& algorithm, int ranks) {
  std::vector<Drill> drills;
  for (const Collective collective :
       {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter}) {
    if (algorithm == "one_shot" && collective != Collective::all_reduce) continue;
    for (const Type type : {Type::float32, Type::float16, Type::bfloat16}) {
      for (const std::size_t bytes : {600, 9000, 9000}) {
        const std::size_t seed = 100 * ranks + drills.size();
        const bool reduces = collective != Collective::all_gather;
        const std::size_t scale = collective == Collective::all_reduce ? ranks : 1;
        drills.emplace_back(
            Recipe{collective, reduces || bytes > 600 ? type : Type::uint8,
                   reduces && seed % 2 == 0 ? Op::average : Op::sum, ranks, bytes * scale, true},
            seed);
      }
    }
  }
  return drills;
}

// The kernels of all ranks start together, so that no peer is late.
StandInCounts count_all_reduce(const std::string& kernel, Assignments settings, std::size_t count) {
  constexpr int ranks = 8;
  std::optional<Counting> counting;
  std::atomic<bool> queued{false};
  CUevent gate = nullptr;
  settings.emplace_back("RINGLET_GPU_BLOCKS=2");
  run_on_gpus(Ranks::threads, ranks, settings, [&](Communicator& comm, Gpu& gpu) {
    const std::span values = gpu.put(terms(comm.rank(), 0, count));
    const std::span results = gpu.put(std::vector<float>(count), 8 << 20);
    CUgraphExec graph = gpu.capture([&] {
      const auto call = [&] {
        comm.all_reduce(values, results, RINGLET_SUM, {.stream = gpu.stream});
      };
      kernel.starts_with("sum") ? walked(comm, gpu, call) : call();
    });
    const auto hold = [](void* flag) {
      while (!*static_cast<std::atomic<bool>*>(flag)) sleep_seconds(0.001);
    };
    if (comm.rank() == 0) {
      counting.emplace();
      gpu.inside([&] {
        cu(cuEventCreate(&gate, CU_EVENT_DISABLE_TIMING));
        cu(cuLaunchHostFunc(gpu.stream, hold, &queued));
        cu(cuEventRecord(gate, gpu.stream));
      });
    }
    comm.barrier();
    gpu.inside([&] { cu(cuStreamWaitEvent(gpu.stream, gate, 0)); });
    gpu.replay(graph);
    comm.barrier();
    queued = true;
    expect_values(gpu.get(results), sums(ranks, 0, count));
    if (comm.rank() == 0) gpu.inside([&] { cu(cuEventDestroy(gate)); });
  });
  return counting->of(kernel);
}

}  // namespace

TEST_CASE("the straight-line kernels and the walker give the same bits, alone and together") {
  const Counting counting;
  for (const std::string algorithm : {"one_shot", "direct"}) {
    for (const int ranks : {2, 3, 8}) {
      if (ranks == 8 && (sanitized || algorithm == "one_shot")) continue;
      const std::vector<Drill> drills = straight_drills(algorithm, ranks);
      const Assignments settings{"RINGLET_PIECE_SIZE=8192", "RINGLET_GPU_BLOCKS=2",
                                 "RINGLET_ALGO=" + algorithm};
      run_on_gpus(Ranks::threads, ranks, settings, [&](Communicator& comm, Gpu& gpu) {
        std::byte* registered = gpu.arena + Gpu::arena_bytes / 2;
        comm.register_memory(registered, Gpu::arena_bytes / 4);
        for (const Drill& drill : drills) {
          // A bit for each rank that walks.
          for (const unsigned walkers : {0x00U, 0x55U, 0xffU}) {
            if (ranks == 8 && walkers == 0xff) continue;
            INFO(algorithm, ", walkers ", walkers);
            std::byte* memory = drill.mappable(comm.rank()) ? registered : gpu.arena;
            gpu.upload(memory, drill.before(comm.rank()));
            const auto call = [&] { drill.call(comm, memory, {.stream = gpu.stream}); };
            (walkers >> comm.rank() & 1) != 0 ? walked(comm, gpu, call) : call();
            drill.verify(comm.rank(),
                         gpu.download(memory, drill.before(comm.rank()).size()).data());
          }
        }
      });
    }
  }
  for (const std::string family : {"sum_", "packets_", "bulk_"}) {
    for (const std::string type : {"float32", "float16", "bfloat16"})
      CHECK_MESSAGE((!on_stand_in() || counting.of(family + type).blocks > 0), family, type);
  }
}

TEST_CASE("a soak of replays and calls by every kernel, with new data each time") {
  const char* asked = std::getenv("TEST_SOAK_ROUNDS");
  // The default takes the first wire past a refresh of its flagged words.
  const int rounds = asked != nullptr ? std::stoi(asked) : sanitized ? 20 : 700;
  const Assignments settings{"RINGLET_PIECE_SIZE=8192", "RINGLET_GPU_BLOCKS=2",
                             "RINGLET_ALGO=direct"};
  run_on_gpus(Ranks::threads, 3, settings, [&](Communicator& comm, Gpu& gpu) {
    const std::span all = gpu.put(terms(comm.rank(), 0, 16000));
    const auto sum = [&](std::span<float> values) {
      comm.all_reduce(values, RINGLET_SUM, {.stream = gpu.stream});
    };
    CUgraphExec graph = gpu.capture([&] {
      sum(all.first(3));
      sum(all.subspan(3, 97));
    });
    for (int round = 0; round < rounds; ++round) {
      if (round == rounds / 2) comm.register_memory(gpu.arena, Gpu::arena_bytes / 2);
      const std::size_t count = 101 + round * 977 % (round % 16 == 0 ? 15000 : 200);
      const std::span values = gpu.put(terms(comm.rank(), round, count));
      gpu.replay(graph);
      const auto rest = [&] { sum(values.subspan(100)); };
      round % 5 == comm.rank() ? walked(comm, gpu, rest) : rest();
      expect_values(gpu.get(values), sums(3, round, count));
    }
  });
}

TEST_CASE("at 8 ranks a small call is short, and a large one has few barriers for each piece") {
  for (const std::string algorithm : {"one_shot", "direct"}) {
    INFO(algorithm);
    const StandInCounts small =
        count_all_reduce("packets_float32", {"RINGLET_ALGO=" + algorithm}, 256);
    if (!on_stand_in()) continue;  // only the sums can be checked
    CHECK_EQ(small.blocks, 8);
    CHECK_LE(small.barriers, 2);
    CHECK_LE(small.trips, 4);
    CHECK_EQ(small.fences + small.host_accesses, 0);
  }
  // The same counts show what the walker costs.
  const StandInCounts walker = count_all_reduce("sum_float32", {"RINGLET_ALGO=one_shot"}, 256);
  constexpr unsigned pieces = 3;  // for each of two blocks
  const StandInCounts large = count_all_reduce(
      "bulk_float32", {"RINGLET_ALGO=direct", "RINGLET_PIECE_SIZE=5K"}, 2 * pieces * 8 * 1280);
  if (!on_stand_in()) return;
  CHECK_GT(walker.barriers, 8);
  CHECK_GT(walker.trips, 4);
  CHECK_EQ(large.blocks, 16);
  CHECK_LE(large.barriers, 6 * pieces);
  CHECK_EQ(large.host_accesses, 0);
}
