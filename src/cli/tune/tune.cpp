#include "cli/tune/tune.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <map>
#include <ringlet/ringlet.hpp>
#include <set>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/console.hpp"
#include "cli/job.hpp"
#include "cli/run/launch.hpp"
#include "runtime/setup/tuning.hpp"

namespace ringlet::cli {
namespace {

using core::Tuning;

constexpr int rounds = 9;
constexpr std::size_t long_bytes = 4 << 20;
constexpr std::size_t cached_bytes = 128 << 10;

// One end's view of a link. A plain struct, for all ranks to collect.
struct Reading {
  std::array<char, 16> transport{};
  core::LinkCost cost{0, 0};
};

template <typename Call>
double median_seconds(const Communicator& comm, int calls, Call call) {
  std::array<double, rounds> seconds{};
  call();
  for (double& each : seconds) {
    comm.barrier();
    const core::Deadline start = core::Clock::now();
    for (int i = 0; i < calls; ++i) call();
    each = core::seconds_since(start) / calls;
  }
  std::ranges::sort(seconds);
  return seconds[rounds / 2];
}

Communicator split(const Job& job, int color) {
  ringlet_comm_t child = nullptr;
  cli::check(ringlet_comm_split(job.comm(), color, 0, nullptr, &child));
  return Communicator(child);
}

// The two ranks of each color exchange, all pairs at once. An all-gather of two is one hop.
Reading measure_pairs(const Job& job, int color) {
  const Communicator pair = split(job, color);
  const bool paired = pair && pair.size() == 2;
  std::vector<std::byte> blocks(paired ? 2 * long_bytes : 0);
  const auto exchange = [&](std::size_t bytes, int calls) {
    job.barrier();
    if (!paired) return 0.0;
    const std::span both = std::span(blocks).first(2 * bytes);
    return median_seconds(pair, calls,
                          [&] { pair.all_gather(both.subspan(pair.rank() * bytes, bytes), both); });
  };
  const double latency = exchange(8, 200);
  const double seconds = exchange(long_bytes, 2);
  if (!paired) return {};
  Reading reading{{}, {latency, long_bytes / seconds}};
  std::string_view(ringlet_comm_transport(pair.get(), 1 - pair.rank()))
      .copy(reading.transport.data(), reading.transport.size() - 1);
  return reading;
}

// The worst latency and the slowest host's bandwidth. With `shared`, a host's ranks measured one
// link at once, so their speeds add up.
std::optional<Tuning::Link> slowest(const Job& job, const Reading& own, bool shared) {
  std::map<int, double> speeds;
  std::optional<Tuning::Link> link;
  int rank = 0;
  for (const Reading& reading : job.collect(own)) {
    const int host = ringlet_comm_host_index(job.comm(), rank++);
    if (reading.cost.latency == 0) continue;
    if (!link || reading.cost.latency > link->cost.latency)
      link = {reading.transport.data(), reading.cost};
    speeds[host] = reading.cost.bandwidth + (shared ? speeds[host] : 0);
  }
  if (link) link->cost.bandwidth = std::numeric_limits<double>::max();
  for (const auto& [host, speed] : speeds)
    link->cost.bandwidth = std::min(link->cost.bandwidth, speed);
  return link;
}

double measure_reducing(const Job& job) {
  const Communicator alone = split(job, job.rank());
  const std::vector<float> input(cached_bytes / sizeof(float), 1);
  std::vector<float> output(input.size());
  const double seconds = median_seconds(
      alone, 100, [&] { alone.all_reduce(input, output, RINGLET_PREMUL_SUM, {.scale = 2}); });
  return std::ranges::min(job.collect(cached_bytes / seconds));
}

Tuning measure(const Job& job) {
  const int host = ringlet_comm_host_index(job.comm(), job.rank());
  const int local = job.ranks_on_this_host(job.rank());
  Tuning tuning;
  std::array<char, 128> own{};
  core::describe_hardware().copy(own.data(), own.size() - 1);
  std::set<std::string> kinds;
  for (const auto& kind : job.collect(own)) kinds.insert(kind.data());
  tuning.hardware.assign(kinds.begin(), kinds.end());
  tuning.within_host = slowest(job, measure_pairs(job, local < 2 ? host : RINGLET_NO_COLOR), false);
  tuning.between_hosts = slowest(job, measure_pairs(job, host / 2 * job.size() + local), true);
  tuning.reduce_bandwidth = measure_reducing(job);
  return tuning;
}

// Refuses to overwrite anything but an earlier tuning file.
void require_replaceable(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) return;
  std::string start(4096, '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  if (start.find("\"ringlet-tuning\"") == std::string::npos)
    core::refuse("{} exists and is not a tuning file; name another", core::quote(path));
}

void write_whole(const std::string& path, const std::string& text) {
  const std::string draft = fmt::format("{}.{}.part", path, getpid());
  if ((std::ofstream(draft) << text).flush() && std::rename(draft.c_str(), path.c_str()) == 0)
    return;
  const int reason = errno;
  std::remove(draft.c_str());
  core::fail_system("write " + core::quote(path), reason);
}

int tune_as_rank(const std::string& path) {
  const char* const untuned[] = {"RINGLET_TUNING=", "RINGLET_WIRE=", nullptr};
  const Job job(untuned);
  if (job.size() < 2) core::refuse("the job has one rank, and so no link to measure");
  if (job.rank() == 0) require_replaceable(path);
  const Tuning tuning = measure(job);
  if (job.rank() != 0) return 0;
  write_whole(path, tuning.text());
  for (const auto& [where, link] : {std::pair("Within a host", tuning.within_host),
                                    std::pair("Between hosts", tuning.between_hosts)}) {
    if (!link) continue;
    print(fmt::format("{}, {}: {:.2f} us, {:.2f} GB/s\n", where, link->transport,
                      link->cost.latency * 1e6, link->cost.bandwidth / 1e9));
  }
  print(fmt::format("Reducing: {:.1f} GB/s\nTo use these, set RINGLET_TUNING={} on every rank.\n",
                    tuning.reduce_bandwidth / 1e9, std::filesystem::absolute(path).string()));
  return 0;
}

}  // namespace

int run_tune(const std::string& path) {
  if (path.empty()) core::refuse("the file's name is empty");
  if (started_as_rank()) return tune_as_rank(path);
  require_replaceable(path);
  return launch({.ranks = 2, .bind = true, .function = [&] { return tune_as_rank(path); }});
}

}  // namespace ringlet::cli
