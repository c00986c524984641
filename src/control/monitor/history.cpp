#include "control/monitor/history.hpp"

#include <cmath>
#include <utility>

#include "net/wire.hpp"

namespace ringlet::core {
namespace {

constexpr double fading_seconds = 10;
constexpr std::size_t most_peers_told = 32;
constexpr std::size_t most_hosts_told = 1024;
// A link has a speed for each stretch of so many bytes, which evens out bursts. It is given the
// upper quartile of the last few, since whatever else the NICs carry can only lower them.
constexpr std::uint64_t bytes_per_speed = 32 << 10;
constexpr std::size_t least_speeds = 4;
constexpr std::size_t most_speeds = 31;

double between(Deadline earlier, Deadline later) {
  return std::chrono::duration<double>(later - earlier).count();
}

// A rank that is late keeps the others' hosts and their GPUs waiting at once. So the time that they
// spend between two samples is the longer of the two, and not the sum.
double longer_part(double both, double gpu) { return std::max(both - gpu, gpu); }

double newly_in_calls(const Counters::Totals& now, const Counters::Totals& before) {
  return longer_part(now.seconds - before.seconds, now.gpu_seconds - before.gpu_seconds);
}

double newly_waited(const Counters::Totals& now, const Counters::Totals& before) {
  return longer_part(now.waited_seconds - before.waited_seconds,
                     now.gpu_waited_seconds - before.gpu_waited_seconds);
}

void put_number(Writer& writer, double number) { writer.put(std::bit_cast<std::uint64_t>(number)); }

template <typename Number = float>
Number get_number(Reader& reader) {
  const auto number = std::bit_cast<double>(reader.get<std::uint64_t>());
  Reader::require(number >= 0 && number < 1e30);
  return static_cast<Number>(number);
}

}  // namespace

std::string Account::encode() const {
  Writer writer;
  writer.put(totals.calls).put(totals.bytes).put(totals.non_finite_calls);
  writer.put_text(activity).put(awaited).put<std::uint8_t>(is_receiving ? 1 : 0);
  for (const double number : {totals.seconds, totals.waited_seconds, awaited_seconds})
    put_number(writer, number);
  for (const Window& window : windows) {
    for (const Part& part : window) {
      for (const float number :
           {part.in_calls, part.waiting, part.waiting_elsewhere, part.calls, part.listening})
        put_number(writer, number);
    }
  }
  put_number(writer, recent_in_calls);
  writer.put(static_cast<std::int32_t>(waits.size()));
  for (const PeerWait& wait : waits) put_number(writer.put(wait.peer), wait.share);
  writer.put(static_cast<std::int32_t>(inflows.size()));
  for (const Inflow& inflow : inflows) {
    put_number(writer.put(inflow.host), inflow.speed);
    put_number(writer, inflow.share);
  }
  return writer.bytes();
}

Account Account::decode(std::string_view bytes, int ranks) {
  Reader reader(bytes);
  Account account;
  Counters::Totals& totals = account.totals;
  for (std::uint64_t* count : {&totals.calls, &totals.bytes, &totals.non_finite_calls})
    *count = reader.get<std::uint64_t>();
  account.activity = reader.get_text();
  account.awaited = reader.get_between(-1, ranks - 1);
  account.is_receiving = reader.get<std::uint8_t>() != 0;
  for (double* number : {&totals.seconds, &totals.waited_seconds, &account.awaited_seconds})
    *number = get_number<double>(reader);
  for (Window& window : account.windows) {
    for (Part& part : window)
      part = {get_number(reader), get_number(reader), get_number(reader), get_number(reader),
              get_number(reader)};
  }
  account.recent_in_calls = get_number(reader);
  account.waits.resize(reader.get_between(0, most_peers_told));
  for (PeerWait& wait : account.waits)
    wait = {reader.get_between(0, ranks - 1), get_number(reader)};
  account.inflows.resize(reader.get_between(0, most_hosts_told));
  for (Inflow& inflow : account.inflows)
    inflow = {reader.get_between(0, ranks - 1), get_number(reader), get_number(reader)};
  return account;
}

void History::Recent::update(double new_total, double kept, double weight) {
  faded = faded * kept + weight * std::max(new_total - total, 0.0);
  total = new_total;
}

double History::waited_since_sample() const { return newly_waited(counters_.totals(), sampled_); }

History::Sample History::take(const Counters::Totals& totals, double waited_elsewhere) const {
  const Sample& last = samples_.back();
  return {Clock::now(),
          last.in_calls + newly_in_calls(totals, sampled_),
          last.waiting + newly_waited(totals, sampled_),
          last.waiting_elsewhere + waited_elsewhere,
          static_cast<double>(totals.calls),
          last.in_messages + longer_part(totals.message_seconds - sampled_.message_seconds,
                                         totals.gpu_message_seconds - sampled_.gpu_message_seconds),
          totals.overlap_seconds};
}

void History::sample(double waited_elsewhere) {
  const Sample last = samples_.back();
  const Counters::Totals totals = counters_.totals();
  const Sample now = take(totals, waited_elsewhere);
  const auto is_as_now = [&](const Sample& other) {
    return other.in_calls == now.in_calls && other.calls == now.calls &&
           other.waiting_elsewhere == now.waiting_elsewhere;
  };
  // Only the two ends of an idle stretch are kept.
  if (samples_.size() > 1 && is_as_now(samples_.end()[-2])) samples_.pop_back();
  samples_.push_back(now);
  if (now.waiting - last.waiting < between(last.time, now.time) / 2) last_busy_ = now.time;
  const double counted = totals.waited_seconds - std::exchange(sampled_, totals).waited_seconds;
  while (between(samples_[1].time, now.time) > window_seconds.back()) samples_.pop_front();
  follow_peers(between(last.time, now.time),
               counted > 0 ? (now.waiting - last.waiting) / counted : 0);
}

// `weight` is the share of the new waits that are not counted twice, or 0 if there are none.
void History::follow_peers(double elapsed, double weight) {
  const double kept = std::exp(-elapsed / fading_seconds);
  elapsed_.update(elapsed_.total + elapsed, kept);
  in_calls_.update(samples_.back().in_calls, kept);
  if (weight > 0) {
    const std::vector<double> totals = counters_.waits();
    for (int peer = 0; peer < std::ssize(totals); ++peer) {
      if (totals[peer] > 0) waits_[peer].update(totals[peer], kept, weight);
    }
  } else {
    for (auto& [peer, wait] : waits_) wait.update(wait.total, kept);
  }
  for (const auto& [host, reading] : counters_.transit()) {
    Flow& flow = flows_[host];
    flow.seconds.update(reading.seconds, kept);
    const double seconds = reading.seconds - flow.counted.seconds;
    const std::uint64_t bytes = reading.bytes - flow.counted.bytes;
    if (bytes < bytes_per_speed || seconds <= 0) continue;
    flow.speeds.push_back(static_cast<float>(static_cast<double>(bytes) / seconds));
    if (flow.speeds.size() > most_speeds) flow.speeds.pop_front();
    flow.counted = reading;
  }
}

History::Sample History::at(Deadline time, const Sample& now) const {
  const auto next = std::ranges::upper_bound(samples_, time, {}, &Sample::time);
  if (next == samples_.begin()) return *next;
  if (time >= now.time) return now;
  const Sample& before = next[-1];
  const Sample& behind = next == samples_.end() ? now : *next;
  const double fraction = between(before.time, time) / between(before.time, behind.time);
  const auto mix = [&](double Sample::*field) {
    return std::lerp(before.*field, behind.*field, fraction);
  };
  return {time,
          mix(&Sample::in_calls),
          mix(&Sample::waiting),
          mix(&Sample::waiting_elsewhere),
          mix(&Sample::calls),
          mix(&Sample::in_messages),
          mix(&Sample::overlap)};
}

Account History::account(Deadline end, double span) const {
  Account account;
  account.totals = counters_.totals();
  const Sample now = take(account.totals, 0);
  for (std::size_t window = 0; window < window_seconds.size(); ++window) {
    const double length = std::min(window_seconds[window], span) / parts_per_window;
    const bool has_overlap =
        at(end, now).overlap > at(after(-parts_per_window * length, end), now).overlap;
    for (int part = 0; part < parts_per_window; ++part) {
      const Sample last = at(after(-part * length, end), now);
      const Sample first = at(after(-(part + 1) * length, end), now);
      const auto growth = [&](double Sample::*field, double unit) {
        return static_cast<float>(std::max(last.*field - first.*field, 0.0) / unit);
      };
      account.windows[window][part] = {
          growth(&Sample::in_calls, length), growth(&Sample::waiting, length),
          growth(&Sample::waiting_elsewhere, length), growth(&Sample::calls, 1),
          has_overlap ? growth(&Sample::in_messages, length) : 0};
    }
  }
  const auto share = [&](const Recent& seconds) {
    return static_cast<float>(seconds.faded / std::max(elapsed_.faded, sample_seconds));
  };
  account.recent_in_calls = share(in_calls_);
  for (const auto& [peer, wait] : waits_) account.waits.push_back({peer, share(wait)});
  std::ranges::sort(account.waits, std::greater(), &Account::PeerWait::share);
  account.waits.resize(std::min(account.waits.size(), most_peers_told));
  for (const auto& [host, flow] : flows_) {
    if (flow.speeds.size() < least_speeds || account.inflows.size() == most_hosts_told) continue;
    std::vector<float> speeds(flow.speeds.begin(), flow.speeds.end());
    std::ranges::sort(speeds);
    account.inflows.push_back({host, speeds[speeds.size() * 3 / 4], share(flow.seconds)});
  }
  for (const auto& [host, reading] : counters_.transit())
    account.is_receiving |= reading.is_arriving;
  return account;
}

}  // namespace ringlet::core
