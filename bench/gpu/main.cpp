// Measures all-reduce on GPU memory against its targets, and prints a Markdown table. Every sum is
// checked first. The exit status is 1 after a failure; a missed target is only reported.
#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "base/text.hpp"
#include "bench/gpu/nccl.hpp"
#include "bench/gpu/timing.hpp"
#include "bench/gpu/traffic.hpp"

namespace ringlet::bench {
namespace {

constexpr double least_share_of_copy = 0.9;
constexpr double most_small_seconds = 8e-6;
constexpr std::size_t small_bytes = 1024;
// Each of two ranks must read its input and write its output, whatever the schedule.
constexpr double buffers_needed = 4;

struct Scale {
  std::size_t large_bytes;
  int large_repeats;
  int small_repeats;
  int rounds;
  bool is_real;
};
// The large size is several times any GPU's cache.
constexpr Scale for_gpus{std::size_t{256} << 20, 10, 200, 7, true};
constexpr Scale for_stand_in{std::size_t{256} << 10, 1, 2, 1, false};

void row(std::string_view what, std::string_view result, std::string_view verdict) {
  fmt::print("| {} | {} | {} |\n", what, result, verdict);
  std::fflush(stdout);
}

const char* verdict(const Scale& scale, bool met) {
  return !scale.is_real ? "not judged" : met ? "met" : "MISSED";
}

void against_copy(const Scale& scale, const Recipe& recipe) {
  const Team team(recipe);
  const Action sum = team.sum(recipe.bytes);
  const Action copy = [&](const Rank& rank) {
    if (rank.number == 0) rank.gpu.copy(rank.output.get(), rank.input.get(), recipe.bytes);
  };
  team.verify("Ringlet", sum, recipe.bytes);
  const std::vector seconds =
      alternate(team, {{sum, scale.large_repeats}, {copy, scale.large_repeats}}, scale.rounds);

  const char* algorithm = ringlet_comm_algorithm(team.ranks()[0].comm.get());
  const double moved = buffers_moved(algorithm, recipe.registered);
  const double gigabytes = static_cast<double>(recipe.bytes) / 1e9;
  const double rate = moved * gigabytes / seconds[0];
  const double copy_rate = 2 * gigabytes / seconds[1];
  row(fmt::format("{} {}, {}, {} blocks: {:.0f}% of a copy", core::format_bytes(recipe.bytes),
                  ringlet_type_name(recipe.type), recipe.registered ? "registered" : "ordinary",
                  recipe.blocks != 0 ? std::to_string(recipe.blocks) : "default",
                  100 * least_share_of_copy),
      fmt::format("{:.0f}%: {:.0f} of {:.0f} GB/s ({} moves {:g} buffers; {:.0f}% counting {:g})",
                  100 * rate / copy_rate, rate, copy_rate, algorithm, moved,
                  100 * rate / copy_rate * buffers_needed / moved, buffers_needed),
      verdict(scale, rate >= least_share_of_copy * copy_rate));
}

void latency(const Scale& scale, const std::vector<int>& gpus) {
  const Team team({gpus, small_bytes});
  const Action eager = team.sum(small_bytes);
  team.verify("Ringlet", eager, small_bytes);
  const Action replay = captured(team, eager, scale.small_repeats);
  team.verify("Ringlet's graph", replay, small_bytes);
  const std::vector seconds =
      alternate(team, {{eager, scale.small_repeats}, {replay, 1}}, scale.rounds);
  for (const auto& [way, each] :
       {std::pair{"eager", seconds[0]}, {"in a graph", seconds[1] / scale.small_repeats}}) {
    row(fmt::format("{}, 2 ranks on {}, {}: under {:g} us", core::format_bytes(small_bytes),
                    gpus[0] == gpus[1] ? "1 GPU" : "2 GPUs", way, most_small_seconds * 1e6),
        fmt::format("{:.2f} us", each * 1e6), verdict(scale, each < most_small_seconds));
  }
}

void against_nccl(const Scale& scale, int gpu_count, const char* path) {
  if (gpu_count < 2) return row("Beside NCCL", "it needs 2 GPUs", "not run");
  if (!scale.is_real && path == nullptr) return row("Beside NCCL", "it needs real GPUs", "not run");
  void* library = dlopen(path != nullptr ? path : "libnccl.so.2", RTLD_NOW | RTLD_NODELETE);
  if (library == nullptr && path != nullptr) throw std::runtime_error(dlerror());
  if (library == nullptr) return row("Beside NCCL", "no libnccl.so.2; give --nccl", "not run");

  std::vector<int> gpus(std::min(gpu_count, most_ranks));
  std::iota(gpus.begin(), gpus.end(), 0);
  const Team team({gpus, scale.large_bytes});
  const Nccl nccl(library, team);
  for (std::size_t bytes = small_bytes; bytes <= scale.large_bytes; bytes *= 8) {
    const int repeats = bytes <= 1 << 20 ? scale.small_repeats : scale.large_repeats;
    team.verify("Ringlet", team.sum(bytes), bytes);
    team.verify(nccl.name(), nccl.sum(bytes), bytes);
    const std::vector seconds =
        alternate(team, {{team.sum(bytes), repeats}, {nccl.sum(bytes), repeats}}, scale.rounds);
    row(fmt::format("{} float32 on {} GPUs, beside {}", core::format_bytes(bytes), gpus.size(),
                    nccl.name()),
        fmt::format("Ringlet {:.1f} us, NCCL {:.1f} us", seconds[0] * 1e6, seconds[1] * 1e6),
        "no target");
  }
}

void measure(const char* nccl_path) {
  // Threads that share a GPU could otherwise wait for each other's spinning kernels.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  const int gpus = cli::gpu_count();
  const Scale& scale = driver::find("stand_in_present") != nullptr ? for_stand_in : for_gpus;
  fmt::print("All-reduce (sum, out of place) between threads, on {} x {}.\n", gpus,
             cli::Gpu(0).name());
  if (!scale.is_real)
    fmt::print("This is no GPU: the sizes are tiny, and the times mean nothing.\n");
  fmt::print("\n| Measurement and target | Result | Verdict |\n|---|---|---|\n");

  latency(scale, {0, 0});
  if (gpus > 1) latency(scale, {0, 1});
  for (const int blocks : {0, 64}) {
    for (const ringlet_type_t type : {RINGLET_FLOAT32, RINGLET_BFLOAT16}) {
      for (const bool registered : {false, true})
        against_copy(scale, {{0, 0}, scale.large_bytes, type, registered, blocks});
    }
  }
  against_nccl(scale, gpus, nccl_path);
}

}  // namespace
}  // namespace ringlet::bench

int main(int count, char** words) {
  if (count != 1 && (count != 3 || std::string_view(words[1]) != "--nccl")) {
    std::fputs("usage: gpu_bench [--nccl PATH/libnccl.so.2]\n", stderr);
    return 2;
  }
  try {
    ringlet::bench::measure(count == 3 ? words[2] : nullptr);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gpu_bench: %s\n", error.what());
    return 1;
  }
}
