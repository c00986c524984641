// What kernels count, and what they add to the trace.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <ringlet/monitor.hpp>
#include <thread>

#include "kernels.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

Assignments small(const std::string& more) {
  return {"RINGLET_PIECE_SIZE=8192", "RINGLET_GPU_BLOCKS=2", more};
}

// The trace's clock, in seconds.
double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

template <typename Condition>
bool eventually(Condition condition) {
  for (const double end = now() + 50; !condition(); sleep_seconds(0.005)) {
    if (now() > end) return false;
  }
  return true;
}

class TraceFile {
 public:
  struct Event {
    std::string text;
    double began;
    double ended;
  };

  TraceFile()
      : path(std::filesystem::temp_directory_path() /
             ("ringlet-gpu-trace-" + std::to_string(getpid()))) {}
  TraceFile(const TraceFile&) = delete;
  ~TraceFile() { unlink(path.c_str()); }

  // Those of calls that a GPU has run, and whose beginnings have the words.
  std::vector<Event> events(const std::string& words) const {
    const auto field = [](const std::string& line, const std::string& name) {
      const std::size_t start = line.find(name) + name.size();
      return line.substr(start, line.find(',', start) - start);
    };
    std::vector<std::string> lines;
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) lines.push_back(line);
    std::vector<Event> found;
    for (auto line = lines.begin(); line != lines.end(); ++line) {
      if (line->find(R"(:"gpu")") == line->npos || line->find(words) == line->npos) continue;
      const auto end = std::find_if(line + 1, lines.end(), [&](const std::string& other) {
        return other.find(R"("id2":)" + field(*line, R"("id2":)")) != other.npos;
      });
      if (end == lines.end()) continue;
      found.push_back({*line, std::stod(field(*line, R"("ts":)")) / 1e6,
                       std::stod(field(*end, R"("ts":)")) / 1e6});
    }
    return found;
  }

  const std::string path;
};

}  // namespace

TEST_SUITE_BEGIN("monitor");

TEST_CASE("calls and bytes are counted when they run, in every kernel and at every replay") {
  run_on_gpus(Ranks::threads, 2, small("RINGLET_ALGO=direct"), [](Communicator& comm, Gpu& gpu) {
    const std::span values = gpu.put(std::vector<float>(30000));
    const auto calls = [&] {
      const Options options{.stream = gpu.stream};
      comm.all_reduce(values.first(100), RINGLET_SUM, options);
      comm.all_reduce(values.first(20000), RINGLET_SUM, options);
      group([&] {
        comm.all_gather(values.first(50), values.subspan(100, 100), options);
        comm.send(values.subspan(1000, 9000), 1 - comm.rank(), options);
        comm.recv(values.last(9000), 1 - comm.rank(), options);
      });
    };
    const auto expect_rounds = [&](std::uint64_t rounds) {
      gpu.finish();
      // A busy machine may hold the copy up for longer than the function waits.
      CHECK(eventually([&] { return counters(comm).calls >= 5 * rounds; }));
      const ringlet_counters_t totals = counters(comm);
      CHECK_EQ(totals.calls, 5 * rounds);
      CHECK_EQ(totals.bytes, rounds * 4 * (100 + 20000 + 100 + 9000 + 9000));
      CHECK_LE(totals.waited_seconds, totals.seconds);
      return totals.seconds;
    };
    calls();
    CUgraphExec graph = gpu.capture(calls);
    const double before = expect_rounds(1);
    const double start = now();
    for (int i = 0; i < 3; ++i) gpu.replay(graph);
    const double seconds = expect_rounds(4) - before;
    CHECK_GT(seconds, 0);
    CHECK_LT(seconds, now() - start);
  });
}

TEST_CASE("destruction does not wait for a copy of the counters that is stuck in a queue") {
  run_processes({0}, {}, [](Communicator& comm) {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1);
    const Gpu gpu(0);
    const std::span values = gpu.put(std::vector{4, 5, 0, 0});
    const auto call = [&] {
      comm.broadcast(values.first(2), values.last(2), 0, {.stream = gpu.stream});
    };
    call();
    gpu.finish();
    std::atomic<int> stage{0};  // 1: it was destroyed; 2: the work gave up waiting for that
    const auto work = [](void* argument) {
      auto& own = *static_cast<std::atomic<int>*>(argument);
      if (!eventually([&] { return own != 0; })) own = 2;
    };
    CUstream urgent = nullptr;
    gpu.inside([&] {
      constexpr int greatest = -1000;  // the driver clamps it
      cu(cuStreamCreateWithPriority(&urgent, CU_STREAM_NON_BLOCKING, greatest));
      cu(cuLaunchHostFunc(urgent, work, &stage));
    });
    call();
    comm = {};
    CHECK_EQ(stage.exchange(1), 0);
    gpu.finish(urgent);
    gpu.inside([&] { cu(cuStreamDestroy(urgent)); });
  });
}

TEST_CASE("a program that exits with no destroy has its last calls in the metrics") {
  const TraceFile file;
  setenv("TEST_METRICS", file.path.c_str(), 0);  // the rank's process has another pid
  const std::string path = std::getenv("TEST_METRICS");
  run_processes({0}, {"RINGLET_METRICS=" + path}, [](Communicator& comm) {
    const Gpu gpu(0);
    const std::span values = gpu.put(std::vector{4, 5, 0, 0});
    for (int i = 0; i < 3; ++i)
      comm.broadcast(values.first(2), values.last(2), 0, {.stream = gpu.stream});
    gpu.finish();
    exit(0);
  });
  std::ifstream metrics(path);
  std::string line;
  while (std::getline(metrics, line) && !line.starts_with("ringlet_calls_total")) continue;
  CHECK_MESSAGE(line.ends_with("} 3"), line);
}

TEST_CASE("a wait shows while it lasts, and counts once for all blocks") {
  enum Choice { packets, bulk, walker, message };
  std::atomic<int> seen{0};
  run_on_gpus(Ranks::threads, 3, small("RINGLET_ALGO=one_shot"), [&](Communicator& comm, Gpu& gpu) {
    const std::span values = gpu.put(std::vector<float>(20000));
    const Options options{.stream = gpu.stream};
    for (const Choice choice : {packets, bulk, walker, message}) {
      INFO("choice ", choice);
      const auto call = [&] {
        if (choice != message) {
          return comm.all_reduce(values.first(choice == packets ? 1500 : 5000),
                                 choice == walker ? RINGLET_MAX : RINGLET_SUM, options);
        }
        if (comm.rank() < 2) return comm.recv(values, 2, options);
        for (const int peer : {0, 1}) comm.send(values, peer, options);
      };
      call();
      gpu.finish();
      comm.barrier();
      const std::vector before = waits(comm);
      const ringlet_counters_t totals = counters(comm);
      const double start = now();
      if (comm.rank() == 2) CHECK(eventually([&] { return seen == 2 * (choice + 1); }));
      call();
      if (comm.rank() == 2) continue;
      CHECK(eventually([&] { return waits(comm)[2] > before[2] + 0.1; }));
      CHECK(eventually([&] { return counters(comm).seconds > totals.seconds + 0.1; }));
      CHECK_EQ(counters(comm).calls, totals.calls);
      ++seen;
      gpu.finish();
      const ringlet_counters_t after = counters(comm);
      CHECK_LT(after.waited_seconds - totals.waited_seconds, now() - start);
      CHECK_LT(after.seconds - totals.seconds, now() - start);
      CHECK_EQ(waits(comm)[comm.rank()], 0);
    }
  });
}

TEST_CASE("a rank that is late for each replay is named, also through a ring") {
  for (const std::string algorithm : {"direct", "ring"}) {
    std::atomic<bool> is_named{false};
    run_on_gpus(
        Ranks::threads, 4, small("RINGLET_ALGO=" + algorithm), [&](Communicator& comm, Gpu& gpu) {
          const std::span values = gpu.put(std::vector<float>(64));
          CUgraphExec graph =
              gpu.capture([&] { comm.all_reduce(values, RINGLET_SUM, {.stream = gpu.stream}); });
          std::thread asker([&] {
            if (comm.rank() != 0) return;
            ringlet_slowest_t slowest = RINGLET_SLOWEST_INIT;
            CHECK(eventually([&] {
              sleep_seconds(0.1);
              // One that is late again and again, and not one that is absent now.
              return ringlet_comm_slowest(comm.get(), &slowest) == RINGLET_SUCCESS &&
                     std::string(slowest.text).find("has cost") != std::string::npos;
            }));
            CHECK_MESSAGE(slowest.rank == 2, slowest.text);
            is_named = true;
          });
          // The sum tells all ranks at once when to stop.
          do {
            if (comm.rank() == 2) sleep_seconds(0.1);
            gpu.put(std::vector<float>(64, is_named ? 1 : 0));
            gpu.replay(graph);
          } while (gpu.get(values)[0] == 0);
          asker.join();
        });
  }
}

TEST_CASE("a rank that is far slower is named, though its GPU has once had a message") {
  std::atomic<bool> is_named{false};
  run_on_gpus(Ranks::threads, 3, small("RINGLET_ALGO=direct"), [&](Communicator& comm, Gpu& gpu) {
    const std::span values = gpu.put(std::vector<float>(64));
    const Options options{.stream = gpu.stream};
    comm.all_reduce(values, RINGLET_SUM, options);  // its first use holds the host up
    group([&] {
      comm.send(values.first(32), (comm.rank() + 1) % 3, options);
      comm.recv(values.last(32), (comm.rank() + 2) % 3, options);
    });
    std::thread asker([&] {
      if (comm.rank() != 0) return;
      sleep_seconds(5);  // by when the others have waited for nearly all of their history
      ringlet_slowest_t slowest = RINGLET_SLOWEST_INIT;
      CHECK(eventually([&] {
        sleep_seconds(0.1);
        return ringlet_comm_slowest(comm.get(), &slowest) == RINGLET_SUCCESS &&
               std::string(slowest.text).find("has cost") != std::string::npos;
      }));
      CHECK_MESSAGE(slowest.rank == 2, slowest.text);
      is_named = true;
    });
    // As in a backward pass the host waits too, and it hardly ever finds the GPU idle.
    for (std::vector<int> stop{0}; stop[0] == 0;) {
      if (comm.rank() == 2) sleep_seconds(0.2);
      comm.all_reduce(values, RINGLET_SUM, options);
      stop[0] = is_named ? 1 : 0;
      comm.all_reduce(stop);
    }
    gpu.finish();
    asker.join();
  });
}

TEST_CASE("the trace has each call, message and replay at the time when it ran") {
  const TraceFile trace;
  struct Span {
    double from;
    double to;
  };
  std::vector<Span> rounds(3);
  std::atomic<bool> released{false};
  const Assignments settings{"RINGLET_GPU_BLOCKS=2", "RINGLET_ALGO=direct",
                             "RINGLET_TRACE=" + trace.path};
  run_on_gpus(Ranks::threads, 2, settings, [&](Communicator& comm, Gpu& gpu) {
    const std::span values = gpu.put(std::vector<float>(100));
    const auto calls = [&] {
      comm.all_reduce(values, RINGLET_SUM, {.stream = gpu.stream, .label = "loss"});
      group([&] {
        comm.broadcast(values.first(10), 0, {.stream = gpu.stream, .label = "seed"});
        if (comm.rank() == 0) comm.send(values.last(7), 1, {.stream = gpu.stream});
        if (comm.rank() == 1) comm.recv(values.last(7), 0, {.stream = gpu.stream});
      });
    };
    CUgraphExec graph = gpu.capture(calls);
    // The first round is issued long before it can run.
    hold_stream(gpu, released);
    calls();
    for (int round = 0; round < 3; ++round) {
      sleep_seconds(0.4);
      comm.barrier();
      if (comm.rank() == 0) rounds[round].from = now();
      comm.barrier();
      released = true;
      if (round > 0) gpu.replay(graph);
      gpu.finish();
      comm.barrier();
      if (comm.rank() == 0) rounds[round].to = now();
    }
    // No call, and no destruction, is needed for that.
    CHECK(eventually([&] { return trace.events("").size() == 2 * 3 * 3; }));
  });
  CHECK_EQ(trace.events("").size(), 2 * 3 * 3);
  // A busy machine blurs the comparison of the clocks.
  const auto expect = [&](const std::string& words, int round, std::size_t count) {
    INFO(words, " in round ", round);
    CHECK_EQ(count, std::ranges::count_if(trace.events(words), [&](const TraceFile::Event& event) {
               return rounds[round].from - 0.2 < event.began && event.began < event.ended &&
                      event.ended < rounds[round].to + 0.2;
             }));
  };
  for (int round = 0; round < 3; ++round) {
    const auto numbered = [&](int bytes, int number) {
      return R"("bytes":)" + std::to_string(bytes) + R"(,"gpu_number":)" +
             std::to_string(2 * round + number) + ",";
    };
    expect(numbered(400, 1) + R"("algorithm":"direct")", round, 2);
    expect(numbered(40, 2), round, 2);
    expect(R"("name":"loss")", round, 2);
    expect(R"("name":"seed")", round, 2);
    expect(R"("bytes":28,"peer":0)", round, 1);
    expect(R"("bytes":28,"peer":1)", round, 1);
  }
}

TEST_SUITE_END();
