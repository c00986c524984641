// What a rank counts, always: its calls, their bytes and time, and how long it waited for whom. Any
// thread may read them.
//
// There are three sources, each with counters of its own so that none needs a locked instruction on
// the path of a small call: the host's collectives, threads that are blocked in a message, and the
// GPU.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "control/monitor/stopwatch.hpp"
#include "transports/transit.hpp"

namespace ringlet::core {

class Counters {
 public:
  struct Totals {
    std::uint64_t calls = 0;
    std::uint64_t bytes = 0;
    double seconds = 0;
    double waited_seconds = 0;
    std::uint64_t non_finite_calls = 0;
    double message_seconds = 0;  // a part of both times
    double overlap_seconds = 0;  // of other calls, while a thread or a kernel was in a message
    double gpu_seconds = 0;      // the GPU's parts of three of those
    double gpu_waited_seconds = 0;
    double gpu_message_seconds = 0;
  };
  struct Wait {
    int peer;  // -1 for any
    double seconds;
    enum class In : std::uint8_t { collective, message, kernel } in;
  };

  // A call of up to this size may be so quick that reading the clock would show.
  static constexpr std::size_t small_call_bytes = 32 << 10;

  explicit Counters(int ranks) : waited_for_(ranks) {}

  // ---- For the driver ----

  void count(std::size_t bytes) {
    increase(host_calls_, 1);
    increase(host_bytes_, bytes);
  }
  // Around each collective. After a small one that was quick but for its waits, the next small ones
  // are taken to be as quick, and are timed only from when they wait. Says whether this is one.
  bool begin_collective(bool is_small) {
    if (!is_small || untimed_calls_ == 0) {
      begin_timed(is_small, Clock::now());
      return false;
    }
    --untimed_calls_;
    in_collectives_.add(quick_call_);
    return true;
  }
  void end_collective() {
    if (in_collectives_.is_running()) end_timed();
  }
  bool is_waiting() const { return waiting_.is_running(); }
  bool is_waiting_for(int peer) const { return awaited_.load(std::memory_order_relaxed) == peer; }
  // The collective can do nothing until that peer acts. It ends a wait for another.
  void wait_for(int peer, Deadline now);
  void end_wait(Deadline time);

  // ---- For a thread that is blocked in a send or a receive ----

  class MessageWait {
   public:
    MessageWait(Counters& counters, int peer);
    MessageWait(const MessageWait&) = delete;
    ~MessageWait();

   private:
    friend class Counters;
    Counters& counters_;
    const int peer_;
    const Deadline since_ = Clock::now();
    MessageWait* next_ = nullptr;
  };

  // ---- From any thread ----

  void add_gpu_calls(std::uint64_t calls, std::uint64_t bytes, double seconds);
  void add_gpu_wait(int peer, double seconds, bool may_be_message);
  // Of the kernel that is running.
  void set_gpu_wait(std::optional<Wait> wait);
  void count_non_finite_call() { ++non_finite_calls_; }
  // For links from the host whose lowest rank is that one.
  std::shared_ptr<TransitMeter> transit_from(int host);

  Totals totals() const;
  // By peer.
  std::vector<double> waits() const;
  // Of the host's calls, the one that has waited longest. If none waits, the GPU's.
  std::optional<Wait> current_wait() const;
  // The peer of the last message that a thread was blocked in, or -1.
  int last_message_peer() const;
  std::map<int, TransitMeter::Reading> transit() const;

 private:
  static constexpr std::chrono::microseconds quick_call_limit{5};
  static constexpr int untimed_calls_per_sample = 255;

  static void increase(std::atomic<std::uint64_t>& counter, std::uint64_t amount) {
    counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }
  void begin_timed(bool is_small, Deadline now);
  void end_timed();
  double seconds_outside_messages() const { return in_collectives_.seconds() + gpu_.seconds; }

  std::atomic<std::uint64_t> host_calls_{0};
  std::atomic<std::uint64_t> host_bytes_{0};
  int untimed_calls_ = 0;
  bool is_sample_ = false;  // the running call is small, and is timed from its start
  Deadline wait_began_;
  Clock::duration waited_in_call_{};
  Clock::duration quick_call_{};
  Stopwatch in_collectives_;
  Stopwatch waiting_;
  std::atomic<Deadline> began_{};  // the running collective, as far as it is timed
  std::atomic<int> awaited_{-1};
  std::vector<Stopwatch> waited_for_;
  std::atomic<std::uint64_t> non_finite_calls_{0};

  mutable std::mutex mutex_;
  MessageWait* message_waits_ = nullptr;  // newest first
  Stopwatch in_messages_;                 // runs while there is one
  double outside_before_messages_ = 0;    // seconds_outside_messages, when that last started
  double overlap_seconds_ = 0;            // of the waits that have ended
  int last_message_peer_ = -1;
  Totals gpu_;
  std::optional<Wait> gpu_wait_;
  std::vector<double> other_waits_ = std::vector<double>(waited_for_.size());  // those that ended
  std::map<int, std::shared_ptr<TransitMeter>> transit_;
};

inline void Counters::begin_timed(bool is_small, Deadline now) {
  began_.store(now, std::memory_order_relaxed);
  in_collectives_.start(now);
  is_sample_ = is_small;
  waited_in_call_ = {};
}

inline void Counters::end_timed() {
  const Deadline now = Clock::now();
  if (is_waiting()) end_wait(now);
  in_collectives_.stop(now);
  const Clock::duration work = now - began_.load(std::memory_order_relaxed) - waited_in_call_;
  if (!is_sample_ || work >= quick_call_limit) return;
  quick_call_ = work;
  untimed_calls_ = untimed_calls_per_sample;
}

inline void Counters::wait_for(int peer, Deadline now) {
  if (!in_collectives_.is_running()) begin_timed(false, now);
  if (is_waiting()) end_wait(now);
  wait_began_ = now;
  waiting_.start(now);
  waited_for_[peer].start(now);
  // Releases began_ to current_wait.
  awaited_.store(peer, std::memory_order_release);
}

inline void Counters::end_wait(Deadline time) {
  waited_in_call_ += time - wait_began_;
  waiting_.stop(time);
  waited_for_[awaited_.load(std::memory_order_relaxed)].stop(time);
  awaited_.store(-1, std::memory_order_relaxed);
}

}  // namespace ringlet::core
