#include "runtime/setup/measure.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "base/log.hpp"
#include "runtime/internal_calls.hpp"
#include "runtime/setup/fabric.hpp"

namespace ringlet::core {
namespace {

constexpr std::string_view label = "the measurement of the network";
// A transfer grows until it takes this long, and so outlasts a shaper's burst.
constexpr double enough_seconds = 6e-3;
constexpr std::uint64_t first_bytes = 128 << 10;
constexpr std::uint64_t most_bytes = 4 << 20;
// Up to this many hosts, every pair is measured.
constexpr int most_paired_hosts = 16;
constexpr std::uint64_t unmeasured = std::numeric_limits<std::uint64_t>::max();

// One end of a pair of ranks. The sender announces each length, and the receiver confirms each
// transfer.
class Probe {
 public:
  Probe(Communicator& communicator, int peer) : communicator_(communicator), peer_(peer) {}

  // In bytes a second.
  std::uint64_t as_sender() {
    time(1);  // makes the link
    const double overhead = std::min(time(1), time(1));
    std::uint64_t bytes = first_bytes;
    double seconds = 0;
    for (;; bytes *= 2) {
      seconds = time(bytes) - overhead;
      if (seconds < enough_seconds && bytes < most_bytes) continue;
      // A busy processor can only make a transfer slower.
      seconds = std::min(seconds, time(bytes) - overhead);
      if (seconds >= enough_seconds || bytes == most_bytes) break;
    }
    announce(0);
    return static_cast<std::uint64_t>(static_cast<double>(bytes) / std::max(seconds, 1e-6));
  }

  void as_receiver() {
    for (std::uint64_t bytes = 0;;) {
      move(Collective::recv, std::as_writable_bytes(std::span(&bytes, 1)));
      if (bytes == 0) return;
      Reader::require(bytes <= most_bytes);
      move(Collective::recv, {payload_.data(), bytes});
      move(Collective::send, {payload_.data(), 1});
    }
  }

 private:
  void move(Collective direction, std::span<std::byte> bytes) {
    pass_message(communicator_, direction, peer_, bytes, label,
                 communicator_.configuration.settings.timeout);
  }

  void announce(std::uint64_t bytes) {
    move(Collective::send, std::as_writable_bytes(std::span(&bytes, 1)));
  }

  double time(std::uint64_t bytes) {
    const Deadline start = Clock::now();
    announce(bytes);
    move(Collective::send, {payload_.data(), bytes});
    move(Collective::recv, {payload_.data(), 1});
    return seconds_since(start);
  }

  Communicator& communicator_;
  int peer_;
  Mapping payload_{most_bytes};
};

// In a round, each host meets the one whose index differs in those bits.
std::vector<int> rounds_for(int hosts) {
  const auto highest = static_cast<int>(std::bit_floor(static_cast<unsigned>(hosts - 1)));
  if (hosts > most_paired_hosts) return {1, highest};
  std::vector<int> rounds(2 * highest - 1);
  std::iota(rounds.begin(), rounds.end(), 1);
  return rounds;
}

}  // namespace

void measure_network(Communicator& communicator) {
  const Configuration& configuration = communicator.configuration;
  const Layout& layout = communicator.layout;
  const int hosts = layout.hosts;
  const bool is_tuned = configuration.tuning && configuration.tuning->between_hosts;
  // Between two ranks, every plan sends the same bytes.
  if (!configuration.settings.measure || is_tuned || hosts == 1 || communicator.size == 2) return;

  const int own = layout.host_of[communicator.rank];
  const auto first_rank_on = [&](int host) {
    return static_cast<int>(std::ranges::find(layout.host_of, host) - layout.host_of.begin());
  };
  // By sending and receiving host; or only the slowest.
  const int rows = hosts <= most_paired_hosts ? hosts : 1;
  std::vector<std::uint64_t> speeds(static_cast<std::size_t>(rows) * rows, unmeasured);
  for (const int round : rounds_for(hosts)) {
    const int other = own ^ round;
    if (other >= hosts || first_rank_on(own) != communicator.rank) continue;
    Probe probe(communicator, first_rank_on(other));
    if (own > other) probe.as_receiver();
    std::uint64_t& speed = speeds[rows == 1 ? 0 : own * rows + other];
    speed = std::min(speed, probe.as_sender());
    if (own < other) probe.as_receiver();
  }
  keep_least(communicator, speeds, label, configuration.settings.timeout);

  NetworkFinding finding = interpret_speeds(speeds, rows, communicator.network().bandwidth);
  // Those sums follow the order of the ranks, and must be the same in every run.
  if (configuration.settings.batch_invariant) finding.host_order.clear();
  if (communicator.rank == 0) {
    log(RINGLET_LOG_INFO,
        "the slowest link between hosts carries {:.0f} Mbit/s; plans count on {:.0f}",
        static_cast<double>(std::ranges::min(speeds)) * 8e-6, finding.bandwidth * 8e-6);
  }
  if (communicator.rank == 0 && !finding.host_order.empty())
    log(RINGLET_LOG_INFO, "rings visit the hosts in the order {}",
        fmt::join(finding.host_order, " "));
  communicator.replan(finding);
}

}  // namespace ringlet::core
