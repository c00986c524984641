#include "cli/run/descendants.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <thread>
#include <vector>

#include "base/clock.hpp"
#include "base/text.hpp"

namespace ringlet::cli {
namespace {

struct Process {
  char state = 0;
  pid_t parent = 0;
};

std::optional<Process> read_process(std::int64_t process) {
  std::string status;  // "PID (NAME) STATE PARENT ...", where NAME may hold any character
  std::ifstream file("/proc/" + std::to_string(process) + "/stat");
  if (!std::getline(file, status, '\0')) return std::nullopt;
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  Process found;
  return fields >> found.state >> found.parent ? std::optional(found) : std::nullopt;
}

std::multimap<pid_t, pid_t> children_by_parent() {
  std::multimap<pid_t, pid_t> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end;
       entry.increment(error)) {
    const std::optional<std::int64_t> process =
        core::parse_integer(entry->path().filename().string());
    if (!process) continue;
    if (const auto found = read_process(*process)) children.emplace(found->parent, *process);
  }
  return children;
}

// Whether any child is left, once the dead ones are reaped.
bool reap_children() {
  pid_t reaped = 0;
  while ((reaped = waitpid(-1, nullptr, WNOHANG)) > 0) {
  }
  return reaped == 0;
}

}  // namespace

std::vector<int> descendants_of(int process) {
  std::multimap<pid_t, pid_t> children = children_by_parent();
  std::vector<int> found;
  for (std::vector<pid_t> parents{process}; !parents.empty();) {
    const auto [first, last] = children.equal_range(parents.back());
    parents.pop_back();
    for (auto child = first; child != last; ++child) {
      found.push_back(child->second);
      parents.push_back(child->second);
    }
    children.erase(first, last);
  }
  return found;
}

bool is_stopped(int process) {
  const char state = read_process(process).value_or(Process()).state;
  return state == 'T' || state == 't';
}

bool has_ended(int process) {
  const std::optional<Process> found = read_process(process);
  return !found || found->state == 'Z';
}

void adopt_orphans() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

void signal_descendants(int signal) {
  // Where /proc belongs to another PID namespace, its numbers name other processes here.
  std::error_code error;
  if (std::filesystem::read_symlink("/proc/self", error) != std::to_string(getpid())) return;
  for (const pid_t process : descendants_of(getpid())) kill(process, signal);
}

void kill_descendants() {
  // In rounds, because a process may fork between the listing and the signal.
  const core::Deadline deadline = core::after(5);
  while (reap_children() && core::Clock::now() < deadline) {
    signal_descendants(SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

}  // namespace ringlet::cli
