#include "topology/child_process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace ringlet::core {
namespace {

// noexcept turns an exception into an abort, so that the child never returns to the parent's code.
// NOLINTNEXTLINE(bugprone-exception-escape)
[[noreturn]] void be_child(const std::function<std::string()>& function, unsigned seconds,
                           int pipe) noexcept {
  // A crash is an expected outcome here, so it leaves no core dump and runs no inherited handler.
  prctl(PR_SET_DUMPABLE, 0);
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGALRM})
    std::signal(signal, SIG_DFL);
  const sigset_t none{};
  sigprocmask(SIG_SETMASK, &none, nullptr);
  alarm(seconds);
  const std::string output = function();
  _exit(write(pipe, output.data(), output.size()) == std::ssize(output) ? 0 : 1);
}

}  // namespace

ChildResult run_in_child(const std::function<std::string()>& function, unsigned seconds,
                         bool quiet) {
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, the child leaves no status
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail_system("make a pipe");
  const Descriptor reader(ends[0]);
  const pid_t child = fork();
  if (child == 0) {
    if (quiet) dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    be_child(function, seconds, ends[1]);
  }
  close(ends[1]);
  if (child < 0) fail_system("start a process");

  std::string output;
  char buffer[4096];
  while (const ssize_t count = TEMP_FAILURE_RETRY(read(reader.get(), buffer, sizeof buffer))) {
    if (count < 0) fail_system("read from a child process");
    output.append(buffer, count);
  }
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) fail_system("wait for a child process");
  if (status == 0) return {ChildResult::End::returned, output};
  const bool timed_out = WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;
  return {timed_out ? ChildResult::End::timed_out : ChildResult::End::crashed};
}

}  // namespace ringlet::core
