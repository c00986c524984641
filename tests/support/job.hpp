// Runs a test's body on several ranks, which talk over loopback only.
#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <mutex>
#include <ringlet/ringlet.hpp>
#include <string>
#include <vector>

#include "support/transports.hpp"

namespace ringlet::test {

using Assignments = std::vector<std::string>;
using Body = std::function<void(Communicator& comm)>;

// The settings, after those that every test has.
class Config {
 public:
  explicit Config(Assignments settings = {});
  Config(const Config&) = delete;
  operator const ringlet_config_t*() const { return &plain; }

  ringlet_config_t plain = RINGLET_CONFIG_INIT;

 private:
  Assignments settings_;
  std::vector<const char*> pointers_;
};

// An exception that escapes fails the test.
void on_threads(int count, const std::function<void(int index)>& body);
void run_threads(int size, const Assignments& settings, const Body& body);

// Each rank is this program again, running the current test up to this call. `endings` has each
// rank's exit status, or minus the signal that ends it. A rank that never starts the body fails.
void run_processes(const std::vector<int>& endings, const Assignments& settings, const Body& body);
// Whether this process is such a rank. It then passes over the test's other jobs.
bool in_rank_process();

// Made by the first rank that needs it, so that a process pays only for its own job.
template <typename T>
class Shared {
 public:
  explicit Shared(std::function<T()> make) : make_(std::move(make)) {}
  const T& operator*() const {
    std::call_once(once_, [&] { value_ = make_(); });
    return value_;
  }

 private:
  std::function<T()> make_;
  mutable std::once_flag once_;
  mutable T value_;
};

void sleep_seconds(double seconds);

// Checks that `action` throws `code`, with each of `words` in the message. Gives the message.
std::string expect_error(ringlet_result_t code, const std::vector<std::string>& words,
                         const std::function<void()>& action);

inline const Assignments each_transport = [] {
  Assignments settings = tested_transports();
  for (std::string& name : settings) name.insert(0, "RINGLET_TRANSPORTS=");
  return settings;
}();

}  // namespace ringlet::test
