// Memory that one rank registers alone.
#include <atomic>
#include <fstream>
#include <numeric>

#include "gpu.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

constexpr std::size_t offered_bytes = 14 << 20;  // no other allocation has this size

std::atomic<int> mapped{0};

void count_mappings(void* /*context*/, ringlet_log_level_t /*level*/, const char* message) {
  mapped += std::string_view(message).ends_with("bytes that rank 0 offered");
}

// For 30 seconds at most. Each call of Ringlet's delivers the log.
bool eventually(const Communicator& comm, const std::function<bool()>& condition) {
  for (int i = 0; i < 3000 && !condition(); ++i, sleep_seconds(0.01)) comm.throw_if_failed();
  return condition();
}

bool maps_offered_bytes() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::size_t dash = 0;
    const std::size_t begin = std::stoull(line, &dash, 16);
    const std::size_t size = std::stoull(line.substr(dash + 1), nullptr, 16) - begin;
    if (size >> 20 == offered_bytes >> 20 && line.find("/memfd:") != std::string::npos) return true;
  }
  return false;
}

std::vector<float> ramp(std::size_t count, float first) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

}  // namespace

TEST_CASE("peers read offered memory where it lies, and a rank that offers none gets a copy") {
  for (const Ranks kind : {Ranks::threads, Ranks::processes}) {
    mapped = 0;
    run_on_gpus(kind, 3, {"RINGLET_GPU_BLOCKS=2"}, [](Communicator& comm, Gpu& gpu) {
      const int rank = comm.rank();
      const Options options{.stream = gpu.stream};
      if (rank == 0) check(ringlet_set_log_callback(count_mappings, nullptr, RINGLET_LOG_INFO));
      if (rank == 0) comm.offer_memory(gpu.arena, Gpu::arena_bytes);
      comm.barrier();  // so the offer has waited for nobody
      if (rank == 1) comm.offer_memory(gpu.arena + 4096, 1 << 20);
      if (rank == 0) CHECK(eventually(comm, [] { return mapped == 1; }));
      if (rank == 0) check(ringlet_set_log_callback(nullptr, nullptr, RINGLET_LOG_INFO));
      comm.barrier();

      const std::span values = gpu.put(ramp(4000, 1), 8192);
      const auto pass_to = [&](int peer) {
        if (rank == 0) comm.send(values, peer, options);
        if (rank == peer) comm.recv(values, 0, options);
      };
      for (const int peer : {1, 2}) pass_to(peer);
      gpu.put(ramp(4000, rank == 0 ? 7 : -1), 8192);
      comm.barrier();
      // The message fits the ring. So only a send that lends it must wait for the receive.
      if (rank == 0) {
        pass_to(2);
        CHECK(comm.drain(30));
        pass_to(1);
        CHECK_FALSE(comm.drain(0.3));
      }
      comm.barrier();
      if (rank != 0) pass_to(rank);
      CHECK(gpu.get(values) == ramp(4000, 7));
      comm.barrier();

      const std::span sums = gpu.put(std::vector(60001, 1.0F + rank), 8192);
      comm.all_reduce(sums, RINGLET_SUM, options);
      CHECK(gpu.get(sums) == std::vector(60001, 6.0F));
      if (rank != 0) return;
      expect_error(RINGLET_ERROR_INVALID_ARGUMENT, {"call ringlet_comm_withdraw"},
                   [&] { comm.deregister_memory(gpu.arena); });
      comm.withdraw_memory(gpu.arena);
    });
  }
}

TEST_CASE("a peer unmaps an offer that is withdrawn" * doctest::test_suite("stand-in")) {
  REQUIRE(on_stand_in());
  run_on_gpus(Ranks::processes, 2, {}, [](Communicator& comm, Gpu& gpu) {
    void* memory = gpu.arena;
    if (comm.rank() == 0) check(ringlet_mem_alloc_cuda(gpu.ordinal, offered_bytes, &memory));
    comm.offer_memory(memory, 100);
    if (comm.rank() == 1) CHECK(eventually(comm, maps_offered_bytes));
    comm.barrier();
    if (comm.rank() == 0) comm.withdraw_memory(memory);
    if (comm.rank() == 1) CHECK(eventually(comm, std::not_fn(maps_offered_bytes)));
    comm.barrier();
    if (comm.rank() == 0) check(ringlet_mem_free(memory));
  });
}

TEST_CASE("a graph can be replayed after its memory is withdrawn" *
          doctest::test_suite("stand-in")) {
  REQUIRE(on_stand_in());
  run_on_gpus(Ranks::processes, 2, {}, [](Communicator& comm, Gpu& gpu) {
    const std::vector own(60001, 1.0F + comm.rank());
    const std::span values = gpu.put(own);
    comm.offer_memory(gpu.arena, values.size_bytes());
    comm.all_reduce(values, RINGLET_SUM, {.stream = gpu.stream});
    sleep_seconds(0.3);  // for the peer to map it
    CUgraphExec graph =
        gpu.capture([&] { comm.all_reduce(values, RINGLET_SUM, {.stream = gpu.stream}); });
    gpu.finish();
    comm.withdraw_memory(gpu.arena);
    sleep_seconds(0.3);  // and to unmap it, if it were told to
    gpu.put(own);
    comm.barrier();
    gpu.replay(graph);
    CHECK(gpu.get(values) == std::vector(60001, 3.0F));
  });
}

TEST_CASE("an offer to a rank that has left fails nothing") {
  run_on_gpus(Ranks::processes, 2, {}, [](Communicator& comm, Gpu& gpu) {
    if (comm.rank() == 1) return;
    sleep_seconds(0.3);
    comm.offer_memory(gpu.arena, 100);
    sleep_seconds(1);
    comm.throw_if_failed();
  });
}
