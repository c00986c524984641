#include "control/monitor/counters.hpp"

#include <utility>

namespace ringlet::core {

Counters::MessageWait::MessageWait(Counters& counters, int peer)
    : counters_(counters), peer_(peer) {
  const std::lock_guard lock(counters.mutex_);
  next_ = std::exchange(counters.message_waits_, this);
  if (next_ != nullptr) return;
  counters.in_messages_.start(since_);
  counters.outside_before_messages_ = counters.seconds_outside_messages();
}

Counters::MessageWait::~MessageWait() {
  const std::lock_guard lock(counters_.mutex_);
  const Deadline now = Clock::now();
  MessageWait** place = &counters_.message_waits_;
  while (*place != this) place = &(*place)->next_;
  *place = next_;
  const double seconds = std::chrono::duration<double>(now - since_).count();
  if (counters_.message_waits_ == nullptr) {
    counters_.in_messages_.stop(now);
    counters_.overlap_seconds_ +=
        counters_.seconds_outside_messages() - counters_.outside_before_messages_;
  } else {
    counters_.overlap_seconds_ += seconds;
  }
  if (peer_ >= 0) counters_.other_waits_[peer_] += seconds;
  counters_.last_message_peer_ = peer_;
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

void Counters::set_gpu_wait(std::optional<Wait> wait) {
  const std::lock_guard lock(mutex_);
  gpu_wait_ = wait;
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
  const double outside = seconds_outside_messages();
  const double overlap = message_waits_ != nullptr ? outside - outside_before_messages_ : 0;
  return {.calls = host_calls_ + gpu_.calls,
          .bytes = host_bytes_ + gpu_.bytes,
          .seconds = outside + in_messages,
          .waited_seconds = waited + in_messages + gpu_.waited_seconds,
          .non_finite_calls = non_finite_calls_,
          .message_seconds = in_messages + gpu_.message_seconds,
          // What a GPU runs beside a receive is not known.
          .overlap_seconds = overlap_seconds_ + overlap + gpu_.message_seconds,
          .gpu_seconds = gpu_.seconds,
          .gpu_waited_seconds = gpu_.waited_seconds,
          .gpu_message_seconds = gpu_.message_seconds};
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
    longest = {peer, seconds_since(began_.load(std::memory_order_relaxed)), Wait::In::collective};
  const std::lock_guard lock(mutex_);
  for (const MessageWait* wait = message_waits_; wait != nullptr; wait = wait->next_) {
    const double seconds = seconds_since(wait->since_);
    if (!longest || seconds > longest->seconds) longest = {wait->peer_, seconds, Wait::In::message};
  }
  return longest ? longest : gpu_wait_;
}

int Counters::last_message_peer() const {
  const std::lock_guard lock(mutex_);
  return last_message_peer_;
}

std::map<int, TransitMeter::Reading> Counters::transit() const {
  const std::lock_guard lock(mutex_);
  std::map<int, TransitMeter::Reading> readings;
  for (const auto& [host, meter] : transit_) readings[host] = meter->read();
  return readings;
}

}  // namespace ringlet::core
