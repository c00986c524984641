#include "control/monitor/diagnosis.hpp"

#include <cmath>
#include <numeric>

#include "base/quantile.hpp"
#include "base/text.hpp"
#include "control/monitor/routes.hpp"
#include "control/monitor/slow_link.hpp"

namespace ringlet::core {
namespace {

// A late rank's own work takes this much longer than the median rank's: over a window, in its
// median part, and in each quarter. A single part is too short to judge by, since its ends cut
// different ranks' calls at different places.
constexpr double mean_excess = 0.05;
constexpr double median_excess = 0.03;
constexpr double least_excess = 0.01;
// By chance alone, the latest of n ranks is about sqrt(2 ln n) standard errors behind the median.
// A late rank is this many more.
constexpr double standard_errors_beyond_chance = 1.5;
// A shorter history says nothing.
constexpr double least_span_seconds = 0.8;
constexpr double absent_seconds = 1;
// A wait this small a share of a rank's waiting is no step in a chain.
constexpr double least_edge = 0.02;

using Parts = std::array<double, parts_per_window>;

double mean(const Parts& parts) {
  return std::accumulate(parts.begin(), parts.end(), 0.0) / parts_per_window;
}

// Of their mean.
double standard_error(const Parts& parts) {
  const double centre = mean(parts);
  double squares = 0;
  for (const double part : parts) squares += (part - centre) * (part - centre);
  return std::sqrt(squares / (parts_per_window - 1) / parts_per_window);
}

Parts field_of(const Account::Window& window, float Account::Part::*field) {
  Parts parts;
  std::ranges::transform(window, parts.begin(), field);
  return parts;
}

// The time that a rank spent on anything but its own work.
Parts held_up(const Account::Window& window) {
  Parts parts;
  std::ranges::transform(window, parts.begin(), [](const Account::Part& part) {
    return std::min(1.0F, part.in_calls + part.waiting_elsewhere);
  });
  return parts;
}

Parts in_calls(const Account::Window& window) {
  Parts parts = field_of(window, &Account::Part::in_calls);
  for (double& part : parts) part = std::min(part, 1.0);
  return parts;
}

Parts waiting(const Account::Window& window) { return field_of(window, &Account::Part::waiting); }

// A rank's chain of waiting ends at whichever rank it waits for, directly or through others, that
// spends least time in calls. The difference in their times is charged to that one. Gives the
// average over the other ranks.
std::vector<double> charge_chains(std::span<const Account> accounts) {
  const int ranks = static_cast<int>(accounts.size());
  const auto in_calls = [&](int rank) { return accounts[rank].recent_in_calls; };
  std::vector<std::vector<int>> waiters(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    double waited = 0;
    for (const Account::PeerWait& wait : accounts[rank].waits) waited += wait.share;
    for (const Account::PeerWait& wait : accounts[rank].waits) {
      if (wait.share >= least_edge * waited) waiters[wait.peer].push_back(rank);
    }
  }
  std::vector<int> order(ranks);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, in_calls);
  std::vector<double> charged(ranks);
  std::vector<bool> is_placed(ranks);
  for (const int end : order) {
    if (is_placed[end]) continue;
    is_placed[end] = true;
    for (std::vector<int> open{end}; !open.empty();) {
      const int awaited = open.back();
      open.pop_back();
      for (const int waiter : waiters[awaited]) {
        if (is_placed[waiter]) continue;
        is_placed[waiter] = true;
        charged[end] += (in_calls(waiter) - in_calls(end)) / (ranks - 1.0);
        open.push_back(waiter);
      }
    }
  }
  return charged;
}

// Whether a thread or a kernel sat in a receive while other calls ran. The rank's time in calls
// then says nothing of its work.
bool has_listener(const Account::Window& window) {
  return mean(field_of(window, &Account::Part::listening)) > 0.9;
}

// Compares the ranks that made calls in one window.
class Comparison {
 public:
  Comparison(std::span<const Account> accounts, std::size_t window)
      : accounts_(accounts), window_(window) {
    for (int rank = 0; rank < std::ssize(accounts); ++rank) {
      if (mean(field_of(of(rank), &Account::Part::calls)) > 0 && !has_listener(of(rank)))
        active_.push_back(rank);
    }
    if (active_.empty()) return;
    usual_in_calls_ = medians(in_calls);
    usual_held_up_ = medians(held_up);
    usual_waiting_ = medians(waiting);
    std::vector<double> errors;
    errors.reserve(active_.size());
    for (const int rank : active_) errors.push_back(standard_error(lateness_of(rank)));
    const double chance = std::sqrt(2 * std::log(static_cast<double>(active_.size())));
    jitter_ = (chance + standard_errors_beyond_chance) * upper_median(errors);
  }

  const std::vector<int>& active() const { return active_; }

  // The share of the window that the rank cost, if it was late time after time, and otherwise 0.
  double cost_of(int rank) const {
    // One long absence, such as a checkpoint, is no slowness.
    const Parts calls = field_of(of(rank), &Account::Part::calls);
    if (std::ranges::count(calls, 0.0) > 1) return 0;
    const Parts lateness = lateness_of(rank);
    const double own_work = std::max(usual_own_work(), least_share);
    for (int part = 0; part < parts_per_window; part += 2) {
      if ((lateness[part] + lateness[part + 1]) / 2 < least_excess * own_work) return 0;
    }
    const double cost = mean(lateness);
    const bool is_late = cost >= std::max({least_share, mean_excess * own_work, jitter_}) &&
                         upper_median(lateness) >= median_excess * own_work;
    return is_late ? cost : 0;
  }

  double usual_own_work() const { return 1 - mean(usual_held_up_.upper); }

 private:
  // Of an odd number of ranks they are the same.
  struct Medians {
    Parts lower{};
    Parts upper{};

    // The median of the other ranks, less a rank's own value.
    double lead_over(const Parts& own, int part) const {
      return (own[part] < upper[part] ? upper : lower)[part] - own[part];
    }
  };

  const Account::Window& of(int rank) const { return accounts_[rank].windows[window_]; }

  Parts lateness_of(int rank) const {
    const Parts own_in_calls = in_calls(of(rank));
    const Parts own_held_up = held_up(of(rank));
    Parts lateness;
    for (int part = 0; part < parts_per_window; ++part) {
      // It must be late here, not because it waited elsewhere, and the others must have waited.
      lateness[part] =
          std::min({usual_in_calls_.lead_over(own_in_calls, part),
                    usual_held_up_.lead_over(own_held_up, part), usual_waiting_.upper[part]});
    }
    return lateness;
  }

  Medians medians(Parts (*measure)(const Account::Window&)) const {
    std::array<std::vector<double>, parts_per_window> columns;
    for (const int rank : active_) {
      const Parts parts = measure(of(rank));
      for (int part = 0; part < parts_per_window; ++part) columns[part].push_back(parts[part]);
    }
    Medians result;
    std::ranges::transform(columns, result.lower.begin(), median<std::vector<double>>);
    std::ranges::transform(columns, result.upper.begin(), upper_median<std::vector<double>>);
    return result;
  }

  std::span<const Account> accounts_;
  std::size_t window_;
  std::vector<int> active_;
  Medians usual_in_calls_;
  Medians usual_held_up_;
  Medians usual_waiting_;
  double jitter_ = 0;  // the cost that some healthy rank may have, where steps vary as they do here
};

std::optional<Culprit> find_late_rank(const Roster& roster, std::span<const Account> accounts,
                                      const std::vector<double>& charged, std::size_t window,
                                      double span) {
  const Comparison comparison(accounts, window);
  std::vector<int> late;
  Culprit culprit{Culprit::Kind::late_rank};
  for (const int rank : comparison.active()) {
    const double cost = comparison.cost_of(rank);
    if (cost > 0) late.push_back(rank);
    // A rank that merely has little to do with the others is at the end of no chain.
    if (cost <= culprit.share || charged[rank] < cost / 4) continue;
    culprit.rank = rank;
    culprit.share = cost;
  }
  if (culprit.rank < 0) return std::nullopt;
  const double seconds = std::min(window_seconds[window], span);
  const double own_work = comparison.usual_own_work();
  culprit.text = fmt::format(
      "slowest: {} has cost the others {:.2f} s of the last {:.1f} s ({:.0f}%)",
      roster.describe(culprit.rank), culprit.share * seconds, seconds, 100 * culprit.share);
  if (own_work >= least_share) {
    culprit.text += fmt::format("; between calls it takes {:.0f}% longer than they do",
                                100 * culprit.share / own_work);
  }
  std::erase(late, culprit.rank);
  if (!late.empty()) culprit.text += fmt::format("; also late: {}", format_ranks(late));
  return culprit;
}

double in_last_second(const Account& account, float Account::Part::*field) {
  static_assert(window_seconds[0] / parts_per_window == 0.5);
  return (account.windows[0][0].*field + account.windows[0][1].*field) / 2;
}

// For how long the rank has been held up. A receive that is pending while it goes on is no hold-up.
double blocked_seconds(const Account& account) {
  const bool is_blocked = in_last_second(account, &Account::Part::calls) == 0 &&
                          in_last_second(account, &Account::Part::waiting) > 0.5;
  return is_blocked ? account.awaited_seconds : 0;
}

// Follows the chain from the rank that has waited longest.
std::optional<Culprit> find_absent_rank(const Roster& roster, std::span<const Account> accounts) {
  const Account* waiter = &*std::ranges::max_element(accounts, {}, blocked_seconds);
  for (std::size_t steps = 0; waiter->awaited >= 0 && steps < accounts.size(); ++steps) {
    if (blocked_seconds(*waiter) < absent_seconds || waiter->is_receiving) break;
    const int rank = waiter->awaited;
    const Account& awaited = accounts[rank];
    const double held_up = in_last_second(awaited, &Account::Part::in_calls) +
                           in_last_second(awaited, &Account::Part::waiting_elsewhere);
    // One that still makes calls may have nothing to say to a thread that listens for it.
    if (held_up < 0.5 && in_last_second(awaited, &Account::Part::calls) == 0) {
      return Culprit{
          Culprit::Kind::absent_rank, rank, -1, 1,
          fmt::format("slowest: {} {}, and has kept the others waiting for {:.1f} s",
                      roster.describe(rank), awaited.silence ? "does not answer" : "is in no call",
                      waiter->awaited_seconds)};
    }
    waiter = &awaited;
  }
  return std::nullopt;
}

}  // namespace

Diagnosis diagnose(const Roster& roster, std::span<const Account> accounts, double span) {
  Diagnosis diagnosis{{}, charge_chains(accounts)};
  std::optional<Culprit> rank = find_absent_rank(roster, accounts);
  for (std::size_t window = 0; window < window_seconds.size(); ++window) {
    if (!rank && span >= least_span_seconds)
      rank = find_late_rank(roster, accounts, diagnosis.charged, window, span);
  }
  for (const auto& culprit : {rank, find_slow_link(roster, accounts)}) {
    if (culprit) diagnosis.culprits.push_back(*culprit);
  }
  std::ranges::stable_sort(diagnosis.culprits, std::greater(), &Culprit::share);
  return diagnosis;
}

}  // namespace ringlet::core
