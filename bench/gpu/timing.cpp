#include "bench/gpu/timing.hpp"

#include <algorithm>

namespace ringlet::bench {
namespace {

using cli::check_cuda;

class Stopwatch {
 public:
  explicit Stopwatch(const cli::Gpu& gpu) : gpu_(gpu), start_(event()), stop_(event()) {}

  void start() const { record(start_); }
  void stop() const { record(stop_); }
  // Once the stream is empty.
  double seconds() const {
    float milliseconds = 0;
    gpu_.enter();
    check_cuda(driver::elapsed_time(&milliseconds, start_.get(), stop_.get()), "read the time");
    return milliseconds / 1e3;
  }

 private:
  using Event = std::shared_ptr<CUevent_st>;

  Event event() const {
    gpu_.enter();
    driver::Event made = nullptr;
    check_cuda(driver::cuEventCreate(&made, 0), "create an event");
    return {made, std::ref(driver::cuEventDestroy_v2)};
  }
  void record(const Event& event) const {
    check_cuda(driver::cuEventRecord(event.get(), gpu_.stream()), "record an event");
  }

  const cli::Gpu& gpu_;
  Event start_;
  Event stop_;
};

double take_turn(const Team& team, const Timed& timed) {
  std::deque<Stopwatch> watches;
  for (const Rank& rank : team.ranks()) watches.emplace_back(rank.gpu);
  team.run([&](const Rank& rank) {
    timed.action(rank);
    watches[rank.number].start();
    for (int i = 0; i < timed.repeats; ++i) timed.action(rank);
    watches[rank.number].stop();
  });
  double slowest = 0;
  for (const Stopwatch& watch : watches) slowest = std::max(slowest, watch.seconds());
  return slowest / timed.repeats;
}

}  // namespace

std::vector<double> alternate(const Team& team, const std::vector<Timed>& contenders, int rounds) {
  std::vector<std::vector<double>> times(contenders.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i)
      times[i].push_back(take_turn(team, contenders[i]));
  }
  std::vector<double> medians;
  for (std::vector<double>& own : times) {
    std::ranges::sort(own);
    medians.push_back(own[own.size() / 2]);
  }
  return medians;
}

Action captured(const Team& team, const Action& action, int repeats) {
  std::vector<std::function<void()>> replays(team.ranks().size());
  // On the ranks' own threads, since NCCL's ranks may wait for each other in a capture.
  team.run([&](const Rank& rank) {
    replays[rank.number] = rank.gpu.capture([&] {
      for (int i = 0; i < repeats; ++i) action(rank);
    });
  });
  return [replays](const Rank& rank) { replays[rank.number](); };
}

Action empty_kernel(const Team& team) {
  constexpr const char* ptx =
      ".version 7.0\n.target sm_80\n.address_size 64\n"
      ".visible .entry bench_empty(.param .u32 unused) { ret; }\n";
  std::vector<CUfunc_st*> kernels;
  for (const Rank& rank : team.ranks()) {
    CUmod_st* module = nullptr;  // it stays as long as the context
    rank.gpu.enter();
    check_cuda(driver::cuModuleLoadData(&module, ptx), "load an empty kernel");
    check_cuda(driver::cuModuleGetFunction(&kernels.emplace_back(), module, "bench_empty"),
               "load an empty kernel");
  }
  return [kernels](const Rank& rank) {
    std::uint32_t unused = 0;
    void* parameter = &unused;
    check_cuda(driver::cuLaunchKernel(kernels[rank.number], 1, 1, 1, 1, 1, 1, 0, rank.gpu.stream(),
                                      &parameter, nullptr),
               "launch an empty kernel");
  };
}

}  // namespace ringlet::bench
