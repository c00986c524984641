// A rank's counters over the last minutes, and the account of them that it gives to whoever asks.
// Times in an account are ages, so that no two ranks need agree on a clock.
#pragma once

#include <array>
#include <deque>
#include <string>

#include "control/monitor/counters.hpp"

namespace ringlet::core {

// An account covers several windows that all end when it was asked for. A job with long steps shows
// its pattern only in a long one, and a rank that has just become slow only in a short one.
inline constexpr std::array window_seconds{4.0, 16.0, 64.0, 256.0};
inline constexpr int parts_per_window = 8;

struct Account {
  // Fractions of one part of a window.
  struct Part {
    float in_calls = 0;
    float waiting = 0;
    float waiting_elsewhere = 0;  // in the process's other communicators
    float calls = 0;              // a count
    // In messages, if any of them ran beside another call during this window.
    float listening = 0;
  };
  using Window = std::array<Part, parts_per_window>;  // newest first
  struct PeerWait {
    std::int32_t peer;
    float share;  // of recent time
  };
  struct Inflow {
    std::int32_t host;  // its lowest rank
    float speed;        // bytes a second, while a frame is under way
    float share;        // of recent time in which one is
  };

  std::optional<std::string> silence;  // why the rank gave none
  bool is_gone = false;
  Counters::Totals totals;
  std::string activity;  // such as "has been in call #3, ..., and waits for rank 2"
  int awaited = -1;
  double awaited_seconds = 0;
  bool is_receiving = false;  // a frame from another host is under way
  std::array<Window, window_seconds.size()> windows{};
  float recent_in_calls = 0;    // a share of recent time
  std::vector<PeerWait> waits;  // the largest first
  std::vector<Inflow> inflows;

  std::string encode() const;
  static Account decode(std::string_view bytes, int ranks);
};

// For the control thread alone.
class History {
 public:
  static constexpr double sample_seconds = 0.1;

  explicit History(const Counters& counters) : counters_(counters) {}

  // How long the rank has waited since the last sample.
  double waited_since_sample() const;
  // `waited_elsewhere` is the same for the process's other communicators.
  void sample(double waited_elsewhere);
  // For how long the rank has waited for most of the time between any two samples.
  double seconds_held_up() const { return seconds_since(last_busy_); }
  // Fills all but what the rank is doing now. The windows end at `end`, and are cut to `span`.
  Account account(Deadline end, double span) const;

 private:
  struct Sample {
    Deadline time;
    double in_calls = 0;
    double waiting = 0;
    double waiting_elsewhere = 0;
    double calls = 0;
    double in_messages = 0;
    double overlap = 0;
  };
  // A sum in which old terms fade.
  struct Recent {
    double total = 0;
    double faded = 0;
    void update(double new_total, double kept, double weight = 1);
  };
  struct Flow {
    TransitMeter::Reading counted;  // as of the last speed
    std::deque<float> speeds;
    Recent seconds;
  };

  Sample take(const Counters::Totals& totals, double waited_elsewhere) const;
  Sample at(Deadline time, const Sample& now) const;
  void follow_peers(double elapsed, double weight);

  const Counters& counters_;
  std::deque<Sample> samples_{Sample{Clock::now()}};
  Counters::Totals sampled_;  // as of the last sample
  Deadline last_busy_ = Clock::now();
  Recent elapsed_;
  Recent in_calls_;
  std::map<int, Recent> waits_;
  std::map<int, Flow> flows_;
};

}  // namespace ringlet::core
