#include "control/monitor/counters.hpp"

#include <utility>

namespace ringlet::core {
namespace {

constexpr std::chrono::microseconds quick_call_limit(5);
constexpr int untimed_calls_per_sample = 255;

}  // namespace

void Counters::begin_timed(bool is_small, Deadline now) {
  began_.store(now, std::memory_order_relaxed);
  in_collectives_.start(now);
  is_sample_ = is_small;
  waited_in_call_ = {};
}

void Counters::end_timed() {
  const Deadline now = Clock::now();
  if (is_waiting()) end_wait(now);
  in_collectives_.stop(now);
  const Clock::duration work = now - began_.load(std::memory_order_relaxed) - waited_in_call_;
  if (!is_sample_ || work >= quick_call_limit) return;
  quick_call_ = work;
  untimed_calls_ = untimed_calls_per_sample;
}

void Counters::wait_for(int peer, Deadline now) {
  if (!in_collectives_.is_running()) begin_timed(false, now);
  if (is_waiting()) end_wait(now);
  wait_began_ = now;
  waiting_.start(now);
  waited_for_[peer].start(now);
  // Releases began_ to current_wait.
  awaited_.store(peer, std::memory_order_release);
}

void Counters::end_wait(Deadline time) {
  waited_in_call_ += time - wait_began_;
  waiting_.stop(time);
  waited_for_[awaited_.load(std::memory_order_relaxed)].stop(time);
  awaited_.store(-1, std::memory_order_relaxed);
}

Counters::MessageWait::MessageWait(Counters& counters, int peer)
    : counters_(counters), peer_(peer) {
  const std::lock_guard lock(counters.mutex_);
  next_ = std::exchange(counters.message_waits_, this);
  if (next_ == nullptr) counters.in_messages_.start(since_);
}

Counters::MessageWait::~MessageWait() {
  const std::lock_guard lock(counters_.mutex_);
  const Deadline now = Clock::now();
  MessageWait** place = &counters_.message_waits_;
  while (*place != this) place = &(*place)->next_;
  *place = next_;
  if (counters_.message_waits_ == nullptr) counters_.in_messages_.stop(now);
  if (peer_ >= 0)
    counters_.other_waits_[peer_] += std::chrono::duration<double>(now - since_).count();
}

void Counters::add_gpu_calls(std::uint64_t calls, std::uint64_t bytes, double seconds) {
  const std::lock_guard lock(mutex_);
  gpu_.calls += calls;
  gpu_.bytes += bytes;
  gpu_.seconds += seconds;
}

void Counters::add_gpu_wait(int peer, double seconds, bool may_be_message) {
  const std::lock_guard lock(mutex_);
  gpu_.waited_seconds += seconds;
  if (may_be_message) gpu_.message_seconds += seconds;
  other_waits_[peer] += seconds;
}

std::shared_ptr<TransitMeter> Counters::transit_from(int host) {
  const std::lock_guard lock(mutex_);
  if (!transit_.contains(host)) transit_.emplace(host, std::make_shared<TransitMeter>());
  return transit_.at(host);
}

Counters::Totals Counters::totals() const {
  const std::lock_guard lock(mutex_);
  const double in_messages = in_messages_.seconds();
  // Read first, so that it is no more than the time in calls.
  const double waited = waiting_.seconds();
  return {host_calls_ + gpu_.calls,
          host_bytes_ + gpu_.bytes,
          in_collectives_.seconds() + in_messages + gpu_.seconds,
          waited + in_messages + gpu_.waited_seconds,
          non_finite_calls_,
          in_messages + gpu_.message_seconds};
}

std::vector<double> Counters::waits() const {
  const std::lock_guard lock(mutex_);
  std::vector<double> waits = other_waits_;
  for (std::size_t peer = 0; peer < waits.size(); ++peer)
    waits[peer] += waited_for_[peer].seconds();
  for (const MessageWait* wait = message_waits_; wait != nullptr; wait = wait->next_) {
    if (wait->peer_ >= 0) waits[wait->peer_] += seconds_since(wait->since_);
  }
  return waits;
}

std::optional<Counters::Wait> Counters::current_wait() const {
  std::optional<Wait> longest;
  if (const int peer = awaited_.load(std::memory_order_acquire); peer >= 0)
    longest = {peer, seconds_since(began_.load(std::memory_order_relaxed)), false};
  const std::lock_guard lock(mutex_);
  for (const MessageWait* wait = message_waits_; wait != nullptr; wait = wait->next_) {
    const double seconds = seconds_since(wait->since_);
    if (!longest || seconds > longest->seconds) longest = {wait->peer_, seconds, true};
  }
  return longest;
}

std::map<int, TransitMeter::Reading> Counters::transit() const {
  const std::lock_guard lock(mutex_);
  std::map<int, TransitMeter::Reading> readings;
  for (const auto& [host, meter] : transit_) readings[host] = meter->read();
  return readings;
}

}  // namespace ringlet::core
