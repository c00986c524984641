#include "cli/run/supervisor.hpp"

#include <sys/wait.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/console.hpp"
#include "cli/run/descendants.hpp"
#include "cli/run/job_folder.hpp"
#include "cli/run/spawn.hpp"

namespace ringlet::cli {
namespace {

constexpr double seconds_to_report = 1;      // from a failure to SIGTERM
constexpr double seconds_to_terminate = 3;   // from that SIGTERM to SIGKILL
constexpr double seconds_after_signal = 10;  // from a relayed signal to SIGKILL

std::string how_it_ended(int status) {
  if (WIFEXITED(status)) return fmt::format("exited with code {}", WEXITSTATUS(status));
  return fmt::format("was killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

class Supervisor {
 public:
  Supervisor(const Launch& job, const sigset_t& signal_mask)
      : job_(job), spawner_(job, signal_mask), restarts_left_(job.restarts.value_or(0)) {
    if (job.restarts) setenv(job_folder_variable, folder_.emplace().path().c_str(), 1);
  }

  void start() {
    for (int rank = 0; rank < job_.ranks; ++rank) ranks_[spawner_.spawn(rank)] = rank;
  }

  // Returns when no process is left, or when those left are to be killed.
  int watch() {
    while (stage_ != Stage::over) {
      siginfo_t event{};
      const int signal = next_signal(event);
      if (signal == SIGCHLD) on_exits(event.si_pid);
      if (signal == relay_signal()) on_relay(event.si_value.sival_int);
      if (signal == orphan_signal()) stage_ = Stage::over;
      if (stage_ != Stage::over && core::Clock::now() >= deadline_) on_deadline();
    }
    for (const auto& [process, rank] : ranks_) kill(process, SIGKILL);
    return status_ == 0 && !ranks_.empty() ? 128 + relayed_ : status_;
  }

 private:
  enum class Stage { running, signalled, reporting, terminating, over };

  int next_signal(siginfo_t& event) const {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGCHLD, orphan_signal(), relay_signal()}) sigaddset(&signals, signal);
    const auto wait =
        static_cast<long>(std::min(core::seconds_until(deadline_), 3600.0) * 1000) + 1;
    const timespec timeout{wait / 1000, wait % 1000 * 1'000'000};
    return sigtimedwait(&signals, &event, &timeout);
  }

  void enter(Stage stage, double seconds) {
    stage_ = stage;
    deadline_ = core::after(seconds);
  }

  // One rank's death often fails the rest at once. The signal names the child that died first,
  // whereas waitpid would give them in the order of their birth.
  void on_exits(pid_t first) {
    int status = 0;
    if (first > 0 && waitpid(first, &status, WNOHANG) == first) on_exit(first, status);
    pid_t process = 0;
    while ((process = waitpid(-1, &status, WNOHANG)) > 0) on_exit(process, status);
    if (process < 0) stage_ = Stage::over;
    const bool ranks_had_time = stage_ == Stage::running || stage_ == Stage::signalled;
    if (ranks_.empty() && ranks_had_time) enter(Stage::reporting, seconds_to_report);
  }

  void on_exit(pid_t process, int status) {
    const auto entry = ranks_.extract(process);
    if (entry.empty() || status == 0) return;
    if (stage_ == Stage::running && on_failure(entry.mapped(), process, status)) return;
    if (status_ == 0) status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }

  // Says whether the rank has been replaced.
  bool on_failure(int rank, pid_t process, int status) {
    const std::string name =
        job_.is_adopted ? core::environment_variable("RANK").value_or("0") : std::to_string(rank);
    const auto report = [&](std::string_view consequence) {
      complain(
          fmt::format("rank {} (pid {}) {}{}", name, process, how_it_ended(status), consequence));
    };
    if (!folder_ || !folder_->job_has_started()) {
      report(fmt::format("{}{}", folder_ ? " before an elastic job had started" : "",
                         ranks_.empty() ? "" : "; ending the other ranks"));
      enter(Stage::reporting, seconds_to_report);
    } else if (!folder_->job_is_running()) {
      report("; the job has no member left");
    } else if (restarts_left_ == 0) {
      report("; no restart is left, so the job goes on without it");
    } else {
      --restarts_left_;
      report(fmt::format("; replacing it (restart {} of {})",
                         job_.restarts.value_or(0) - restarts_left_, job_.restarts.value_or(0)));
      return replace(rank);
    }
    return false;
  }

  // The job can do without the newcomer, so a failure here must not end it.
  bool replace(int rank) {
    try {
      ranks_[spawner_.spawn(rank, true)] = rank;
      return true;
    } catch (const CannotExecute& failure) {
      failure.report(job_.command[0]);
    } catch (const core::Error& error) {
      complain(error.what());
    }
    return false;
  }

  void on_relay(int value) {
    // Only a second Ctrl-C cuts the wait short: other signals often come twice, as from timeout(1).
    if (relayed_ != 0) {
      if (value == -SIGINT) stage_ = Stage::over;
      return;
    }
    relayed_ = std::abs(value);
    if (value > 0) {
      for (const auto& [process, rank] : ranks_) kill(process, value);
    }
    if (stage_ == Stage::running) enter(Stage::signalled, seconds_after_signal);
  }

  void on_deadline() {
    if (stage_ != Stage::reporting) {
      stage_ = Stage::over;
      return;
    }
    signal_descendants(SIGTERM);
    enter(Stage::terminating, seconds_to_terminate);
  }

  const Launch& job_;
  const Spawner spawner_;
  std::optional<JobFolder> folder_;  // only with --restarts
  int restarts_left_;
  std::map<pid_t, int> ranks_;  // those still running, by process
  Stage stage_ = Stage::running;
  core::Deadline deadline_ = core::never;
  int status_ = 0;
  int relayed_ = 0;
};

}  // namespace

int supervise(const Launch& job, const sigset_t& signal_mask) {
  adopt_orphans();
  const int status = run_guarded([&] {
    Supervisor supervisor(job, signal_mask);
    try {
      supervisor.start();
    } catch (const CannotExecute& failure) {
      return failure.report(job.command[0]);
    }
    return supervisor.watch();
  });
  kill_descendants();
  return status;
}

}  // namespace ringlet::cli
