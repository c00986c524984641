#include "cli/report/arrivals.hpp"

#include <cmath>
#include <limits>
#include <set>

#include "base/quantile.hpp"
#include "control/monitor/routes.hpp"

namespace ringlet::cli::traces {
namespace {

// A slow rank is outside calls this much longer than the median.
constexpr double least_excess = 0.04;
// A rank's few longest absences, such as checkpoints, count only as much as the next longest.
constexpr std::size_t outliers = 3;
constexpr std::size_t delays_listed = 10;

// When a process was in calls, in the order of their ends.
using Spans = std::vector<std::pair<Time, Time>>;

// Only calls that end in the stretch count, so that a standing receive does not hide all work.
Time time_outside(const Spans& spans, Time from, Time to) {
  Time outside = 0;
  auto span = std::ranges::upper_bound(spans, to, {}, &Spans::value_type::second);
  while (span != spans.begin() && to > from && (--span)->second > from) {
    outside += std::max<Time>(to - span->second, 0);
    to = std::min(to, span->first);
  }
  return outside + std::max<Time>(to - from, 0);
}

// A process's tracks are taken for one thread's, unless it has two ranks of one communicator.
class Activity {
 public:
  Activity(const Traces& traces, const Job& job) {
    for (const Communicator& communicator : job.communicators) {
      std::set<std::string_view> seen;
      for (const Track* track : communicator.tracks) {
        if (!seen.insert(track->process).second) threaded_.insert(track->process);
      }
    }
    for (const Communicator& communicator : job.communicators) {
      for (const Track* track : communicator.tracks) {
        Spans& spans = spans_[key_of(track)];
        for (const Call& call : track->calls) {
          if (traces.of(call).kind != Kind::launch) spans.emplace_back(call.start, call.end);
        }
      }
    }
    for (auto& [key, spans] : spans_) std::ranges::sort(spans, {}, &Spans::value_type::second);
  }

  const Spans& of(const Track* track) const { return spans_.at(key_of(track)); }

 private:
  using Key = std::pair<std::string_view, const Track*>;

  Key key_of(const Track* track) const {
    return {track->process, threaded_.contains(track->process) ? track : nullptr};
  }

  std::set<std::string_view> threaded_;
  std::map<Key, Spans> spans_;
};

class Comparison {
 public:
  Comparison(const Traces& traces, const Activity& activity, const Communicator& communicator)
      : traces_(traces), tracks_(communicator.tracks) {
    for (const Track* track : tracks_) spans_.push_back(&activity.of(track));
    result_.ranks.resize(tracks_.size());
  }

  void add_series(const std::vector<Meeting>& meetings, bool on_gpu) {
    const Meeting* previous = nullptr;
    for (const Meeting& meeting : meetings) {
      if (meeting.on_gpu != on_gpu) continue;
      add(meeting, meeting.follows_gap ? nullptr : previous);
      previous = &meeting;
    }
  }

  // A cost is a share of the time that this and the `other` series cover together.
  Arrivals finish(const Comparison& other) {
    if (result_.collectives == 0) return std::move(result_);
    result_.span = seconds(std::max(to_, other.to_) - std::min(from_, other.from_));
    std::vector<double> outside;
    outside.reserve(tracks_.size());
    for (const Arrivals::Rank& rank : result_.ranks) outside.push_back(rank.outside);
    result_.usual_outside = core::median(outside);
    find_slow_ranks();
    return std::move(result_);
  }

 private:
  void add(const Meeting& meeting, const Meeting* previous) {
    const std::vector<Call*>& calls = meeting.calls;
    const auto arrival = [](const Call* call) { return call->start + call->shift; };
    const std::size_t last = std::ranges::max_element(calls, {}, arrival) - calls.begin();
    const Time complete = arrival(calls[last]);
    double wait = 0;
    bool are_together = true;
    for (Call* call : calls) {
      // A rank that left before the last one came did not wait for it.
      const bool has_stayed = call->end + call->shift >= complete;
      call->wait = has_stayed ? complete - arrival(call) : 0;
      wait += seconds(call->wait) / static_cast<double>(calls.size() - 1);
      are_together &= has_stayed;
    }
    calls[last]->caused = std::llround(wait * 1e9);

    // What came before is not known for the first call, so nobody is charged for it. A group on a
    // GPU is one kernel, and has one wait.
    const bool is_compared = previous != nullptr && traces_.of(*calls[0]).is_counted() &&
                             !(meeting.on_gpu && previous->calls[0]->end == calls[0]->end);
    if (previous == nullptr) std::ranges::fill(lead_up_, 0);
    for (std::size_t i = 0; i < calls.size() && previous != nullptr; ++i) {
      gaps_[i] = time_outside(*spans_[i], previous->calls[i]->end, calls[i]->start);
      lead_up_[i] += gaps_[i];
    }
    if (is_compared) {
      charge(*calls[last], last, wait);
      from_ = std::min(from_, previous->calls[0]->end);
      to_ = std::max(to_, calls[0]->end);
    }
    if (are_together) std::ranges::fill(lead_up_, 0);
  }

  void charge(const Call& call, std::size_t last, double wait) {
    ++result_.collectives;
    const Time usual_gap = core::median(gaps_);
    usual_gaps_ += seconds(usual_gap);
    for (std::size_t i = 0; i < tracks_.size(); ++i) {
      result_.ranks[i].outside += seconds(gaps_[i]);
      excesses_[i].push_back(seconds(gaps_[i] - usual_gap));
    }
    if (wait == 0) return;
    const double own = std::clamp(seconds(lead_up_[last] - core::median(lead_up_)), 0.0, wait);
    Arrivals::Rank& rank = result_.ranks[last];
    ++rank.last;
    rank.own += own;
    rank.passed_on += wait - own;
    std::vector<Arrivals::Delay>& longest = result_.longest;
    longest.insert(std::ranges::upper_bound(longest, wait, std::greater(), &Arrivals::Delay::wait),
                   {&call, tracks_[last]->rank, wait, own});
    if (longest.size() > delays_listed) longest.pop_back();
  }

  // A rank's excess over the median rank's must also be too steady for chance: some standard
  // deviations, and more where there are more ranks to choose from.
  void find_slow_ranks() {
    if (result_.collectives <= outliers) return;
    std::vector<std::pair<double, double>> sums;  // of the excesses, and of their squares
    for (const std::vector<double>& excesses : excesses_) {
      std::vector<double> sizes(excesses.size());
      std::ranges::transform(excesses, sizes.begin(), [](double one) { return std::abs(one); });
      std::ranges::nth_element(sizes, sizes.begin() + outliers, std::greater());
      auto& [sum, squares] = sums.emplace_back();
      for (const double excess : excesses) {
        const double capped = std::clamp(excess, -sizes[outliers], sizes[outliers]);
        sum += capped;
        squares += capped * capped;
      }
    }
    const auto [usual_sum, usual_squares] = core::median(sums);
    const double deviations = std::sqrt(6 + 2 * std::log(static_cast<double>(sums.size())));
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const double excess = sums[i].first - usual_sum;
      Arrivals::Rank& rank = result_.ranks[i];
      rank.is_slow = std::min(rank.own, excess) >= core::least_share * result_.span &&
                     excess >= least_excess * usual_gaps_ &&
                     excess > deviations * std::sqrt(sums[i].second + usual_squares);
    }
  }

  const Traces& traces_;
  const std::vector<Track*>& tracks_;
  std::vector<const Spans*> spans_;
  // By track: the time outside calls since the last collective, and since all were together.
  std::vector<Time> gaps_ = std::vector<Time>(tracks_.size());
  std::vector<Time> lead_up_ = gaps_;
  // By track and collective: its gap less the median one.
  std::vector<std::vector<double>> excesses_{tracks_.size()};
  double usual_gaps_ = 0;
  Time from_ = std::numeric_limits<Time>::max();
  Time to_ = 0;
  Arrivals result_;
};

// The host's and the GPU's calls run side by side, and a late rank holds up both at once. So their
// figures cannot be added. This takes the series in which slow ranks cost more, or else the longer.
Arrivals choose_series(Arrivals chosen, Arrivals other) {
  const auto weight = [](const Arrivals& series) {
    double cost = 0;
    for (const Arrivals::Rank& rank : series.ranks) cost += rank.is_slow ? rank.own : 0;
    return std::pair(cost, series.collectives);
  };
  if (weight(other) > weight(chosen)) std::swap(chosen, other);
  std::vector<Arrivals::Delay>& longest = chosen.longest;
  longest.insert(longest.end(), other.longest.begin(), other.longest.end());
  std::ranges::stable_sort(longest, std::greater(), &Arrivals::Delay::wait);
  longest.resize(std::min(longest.size(), delays_listed));
  return chosen;
}

}  // namespace

std::vector<Arrivals> compare_arrivals(const Traces& traces, Job& job) {
  const Activity activity(traces, job);
  std::vector<Arrivals> all;
  all.reserve(job.communicators.size());
  for (const Communicator& communicator : job.communicators) {
    Comparison hosts(traces, activity, communicator);
    Comparison gpus(traces, activity, communicator);
    const std::vector<Track*>& tracks = communicator.tracks;
    if (std::ranges::adjacent_find(tracks, std::not_equal_to(), &Track::timebase) == tracks.end()) {
      hosts.add_series(communicator.meetings, false);
      gpus.add_series(communicator.meetings, true);
    }
    all.push_back(choose_series(hosts.finish(gpus), gpus.finish(hosts)));
  }
  return all;
}

}  // namespace ringlet::cli::traces
