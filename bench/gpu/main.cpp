// Measures all-reduce and messages on GPU memory, and prints a Markdown table. Every result is
// checked first. The exit status is 1 after a failure; a missed target is only reported.
#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <set>

#include "base/text.hpp"
#include "bench/gpu/nccl.hpp"
#include "bench/gpu/timing.hpp"
#include "bench/gpu/traffic.hpp"

namespace ringlet::bench {
namespace {

constexpr std::size_t small_bytes = 1024;
constexpr double least_share_of_copy = 0.9;

struct Scale {
  std::size_t middle_bytes;
  std::size_t large_bytes;
  int small_repeats;
  int large_repeats;
  int rounds;
  int most_blocks;  // Ringlet lowers it to what fits
  bool is_real;

  int repeats(std::size_t bytes) const {
    return bytes <= middle_bytes ? small_repeats : large_repeats;
  }
};
// The large size is several times any GPU's cache.
constexpr Scale for_gpus{256 << 10, 256 << 20, 200, 10, 7, 64, true};
constexpr Scale for_stand_in{4 << 10, 16 << 10, 2, 1, 1, 2, false};

void row(std::string_view what, std::string_view result, std::string_view verdict) {
  fmt::print("| {} | {} | {} |\n", what, result, verdict);
  std::fflush(stdout);
}

std::string microseconds(double seconds) { return fmt::format("{:.2f} us", seconds * 1e6); }

// The measurements of one team. The targets are for ranks that share a GPU.
class Run {
 public:
  Run(const Scale& scale, const Recipe& recipe, void* nccl = nullptr)
      : scale_(scale),
        recipe_(recipe),
        team_(recipe),
        ranks_(static_cast<int>(recipe.gpus.size())) {
    if (nccl != nullptr) nccl_.emplace(nccl, team_);
  }

  void sweep() const {
    launches();
    for (std::size_t bytes = small_bytes; bytes <= scale_.large_bytes; bytes *= 4) sum(bytes);
    for (std::size_t bytes = small_bytes; bytes <= scale_.large_bytes; bytes *= 8) pass(bytes);
  }

  void sum(std::size_t bytes) const {
    const Times times =
        compare(team_.sum(bytes), nccl_ ? nccl_->sum(bytes) : nullptr, bytes, Expected::sum);
    const std::string algorithm = ringlet_comm_algorithm(team_.ranks()[0].comm.get());
    const std::string what =
        fmt::format("{}, all_reduce of {} {}{}", title(), core::format_bytes(bytes),
                    recipe_.registered ? "registered " : "", ringlet_type_name(recipe_.type));
    const std::string result = fmt::format("{}: {}", algorithm, describe(times));
    if (shares_gpu() && bytes == scale_.large_bytes) {
      const double moved = buffers_moved(algorithm, ranks_, recipe_.registered);
      const double share = moved / times.ringlet / (2 / times.copy);
      // Each rank must read its input and write its output, whatever the schedule.
      const int needed = 2 * ranks_;
      return row(
          fmt::format("{}: {:.0f}% of a copy's bytes a second", what, 100 * least_share_of_copy),
          fmt::format("{}; {:.0f}% as it moves {:g} buffers, {:.0f}% counting {}", result,
                      100 * share, moved, 100 * share * needed / moved, needed),
          verdict(share >= least_share_of_copy));
    }
    const std::optional<double> most = most_seconds(bytes);
    if (!most) return row(what, result, "no target");
    row(fmt::format("{}: {:g} us", what, *most * 1e6), result, verdict(times.ringlet <= *most));
  }

 private:
  struct Times {
    double ringlet;
    double copy;
    std::optional<double> nccl;
  };

  bool shares_gpu() const { return recipe_.gpus[0] == recipe_.gpus[1]; }
  std::string title() const {
    return fmt::format("{} ranks on {}, {} blocks", ranks_,
                       shares_gpu() ? "1 GPU" : fmt::format("{} GPUs", ranks_),
                       recipe_.blocks != 0 ? "most" : "default");
  }
  const char* verdict(bool met) const {
    return !scale_.is_real ? "not judged" : met ? "met" : "MISSED";
  }
  std::optional<double> most_seconds(std::size_t bytes) const {
    if (shares_gpu() && bytes == small_bytes) return ranks_ == 2 ? 4e-6 : 5e-6;
    if (shares_gpu() && bytes == scale_.middle_bytes && ranks_ == 8) return 12e-6;
    return std::nullopt;
  }

  std::string describe(const Times& times) const {
    return fmt::format("{}, a copy {}{}", microseconds(times.ringlet), microseconds(times.copy),
                       nccl_ && times.nccl
                           ? fmt::format(", {} {}", nccl_->name(), microseconds(*times.nccl))
                           : "");
  }

  // In graphs. `theirs` may be empty.
  Times compare(const Action& ours, const Action& theirs, std::size_t bytes,
                Expected expected) const {
    const int repeats = scale_.repeats(bytes);
    const auto checked = [&](const std::string& name, const Action& action) {
      team_.verify(name, action, bytes, expected);
      const Action replay = captured(team_, action, repeats);
      team_.verify(name + "'s graph", replay, bytes, expected);
      return Timed{replay, 1};
    };
    std::vector<Timed> contenders{checked("Ringlet", ours),
                                  {captured(team_, team_.copy(bytes), repeats), 1}};
    if (nccl_) contenders.push_back(checked(nccl_->name(), theirs));
    const std::vector seconds = alternate(team_, contenders, scale_.rounds);
    return {seconds[0] / repeats, seconds[1] / repeats,
            nccl_ ? std::optional(seconds[2] / repeats) : std::nullopt};
  }

  void launches() const {
    const int repeats = scale_.small_repeats;
    const Action empty = empty_kernel(team_);
    const Action eager = team_.sum(small_bytes);
    team_.verify("Ringlet", eager, small_bytes, Expected::sum);
    const std::vector seconds =
        alternate(team_, {{captured(team_, empty, repeats), 1}, {empty, repeats}, {eager, repeats}},
                  scale_.rounds);
    row(title() + ", an empty kernel", microseconds(seconds[0] / repeats), "no target");
    row(fmt::format("{}, all_reduce of {} with no graph", title(), core::format_bytes(small_bytes)),
        fmt::format("{}, an empty kernel {}", microseconds(seconds[2]), microseconds(seconds[1])),
        "no target");
  }

  void pass(std::size_t bytes) const {
    const Times times = compare(team_.pass(bytes), nccl_ ? nccl_->pass(bytes) : nullptr, bytes,
                                Expected::neighbours_input);
    row(fmt::format("{}, messages of {}", title(), core::format_bytes(bytes)), describe(times),
        "no target");
  }

  const Scale& scale_;
  Recipe recipe_;
  Team team_;
  int ranks_;
  std::optional<Nccl> nccl_;
};

void on_one_gpu(const Scale& scale, int ranks) {
  const std::vector gpus(ranks, 0);
  const std::size_t bytes = scale.large_bytes;
  Run(scale, {gpus, bytes, RINGLET_FLOAT32, false, scale.most_blocks}).sweep();
  Run(scale, {gpus, bytes, RINGLET_FLOAT32, true, scale.most_blocks}).sum(bytes);
  if (ranks > 2) return;
  Run(scale, {gpus, bytes, RINGLET_BFLOAT16, true, scale.most_blocks}).sum(bytes);
  Run(scale, {gpus, bytes}).sum(bytes);
}

// Null if it cannot run here, and then a row says why.
void* load_nccl(const Scale& scale, int gpus, const char* path) {
  const auto absent = [](const char* reason) {
    row("Beside NCCL", reason, "not run");
    return nullptr;
  };
  if (gpus < 2) return absent("it needs 2 GPUs");
  if (!scale.is_real && path == nullptr) return absent("it needs real GPUs");
  void* library = dlopen(path != nullptr ? path : "libnccl.so.2", RTLD_NOW | RTLD_NODELETE);
  if (library == nullptr && path != nullptr) throw std::runtime_error(dlerror());
  return library != nullptr ? library : absent("no libnccl.so.2; give --nccl");
}

void measure(const char* nccl_path) {
  // Threads that share a GPU could otherwise wait for each other's spinning kernels.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  const int gpus = cli::gpu_count();
  const Scale& scale = driver::find("stand_in_present") != nullptr ? for_stand_in : for_gpus;
  fmt::print("Ranks are threads, on {} x {}. Times are of one call in a graph.\n", gpus,
             cli::Gpu(0).name());
  if (!scale.is_real)
    fmt::print("This is no GPU: the sizes are tiny, and the times mean nothing.\n");
  fmt::print("\n| Measurement and target | Result | Verdict |\n|---|---|---|\n");

  on_one_gpu(scale, 2);
  void* nccl = load_nccl(scale, gpus, nccl_path);
  for (const int ranks : std::set{std::min(gpus, 2), std::min(gpus, 8)}) {
    if (ranks < 2) continue;
    std::vector<int> each(ranks);
    std::iota(each.begin(), each.end(), 0);
    Run(scale, {each, scale.large_bytes}, nccl).sweep();
  }
  // Last, since eight streams that wait for each other are the likeliest to hang.
  on_one_gpu(scale, 8);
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
