#include "cli/run/spawn.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "cli/console.hpp"
#include "topology/limits.hpp"
#include "topology/probe.hpp"

namespace ringlet::cli {
namespace {

using core::Descriptor;

std::string random_secret() {
  unsigned char bytes[32];
  if (getentropy(bytes, sizeof(bytes)) != 0) core::fail_system("make a random secret");
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

// Ranks that outnumber the cores take them in turn.
core::Processors share_of(const std::vector<core::Processors>& cores, int rank, int ranks) {
  const std::size_t each = std::max<std::size_t>(1, cores.size() / ranks);
  core::Processors share;
  for (std::size_t i = 0; i < each; ++i) {
    const core::Processors& core = cores[(rank * each + i) % cores.size()];
    share.insert(share.end(), core.begin(), core.end());
  }
  return share;
}

// Returns only on failure, having told the parent why.
int execute_or_tell(const std::vector<std::string>& command, const Descriptor& parent) {
  const int error_number = execute(command).error_number;
  if (write(parent.get(), &error_number, sizeof(error_number)) < 0) {
    core::fail_system("execute " + command[0], error_number);
  }
  return exit_failure;
}

}  // namespace

FreePort::FreePort()
    : socket_(
          Descriptor::checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "open a socket")) {
  // Free on every address, because PyTorch's store listens on all of them.
  sockaddr_in any{.sin_family = AF_INET};
  auto* address = reinterpret_cast<sockaddr*>(&any);
  socklen_t size = sizeof(any);
  // Ranks may take seconds to listen. Meanwhile the kernel could give a port of its own range, from
  // 32,768 up, to any other socket. So that range is the last resort.
  std::random_device random;
  int result = -1;
  for (int tries_left = 20; result != 0 && tries_left >= 0; --tries_left) {
    any.sin_port = htons(static_cast<std::uint16_t>(tries_left > 0 ? 10000 + random() % 19000 : 0));
    result = bind(socket_.get(), address, size);
  }
  if (result != 0 || getsockname(socket_.get(), address, &size) != 0)
    core::fail_system("find a free port");
  number_ = ntohs(any.sin_port);
}

int CannotExecute::report(const std::string& program) const {
  complain(
      fmt::format("cannot run {}: {}", core::quote(program), core::system_reason(error_number)));
  return error_number == ENOENT ? 127 : 126;  // as a shell does
}

CannotExecute execute(std::vector<std::string> command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words[0], words.data());
  return {errno};
}

Spawner::Spawner(const Launch& job, const sigset_t& signal_mask)
    : job_(job), signal_mask_(signal_mask), cores_(core::allowed_cores()) {
  if (job.is_adopted) return;
  const FreePort master;
  const FreePort root;
  variables_ = {{"WORLD_SIZE", std::to_string(job.ranks)},
                {"LOCAL_WORLD_SIZE", std::to_string(job.ranks)},
                {"MASTER_ADDR", "127.0.0.1"},
                {"MASTER_PORT", std::to_string(master.number())},
                {"RINGLET_ROOT", "127.0.0.1:" + std::to_string(root.number())},
                {"RINGLET_SECRET", random_secret()}};
  if (!core::environment_variable("OMP_NUM_THREADS")) {
    std::size_t usable = cores_.size();
    if (const std::size_t quota = core::processor_quota()) usable = std::min(usable, quota);
    variables_["OMP_NUM_THREADS"] = std::to_string(std::max<std::size_t>(1, usable / job.ranks));
  }
}

void Spawner::become(int rank, bool is_newcomer, pid_t parent) const {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(exit_failure);  // the parent died before the prctl

  for (const auto& [name, value] : variables_) setenv(name.c_str(), value.c_str(), 1);
  if (!job_.is_adopted) {
    for (const char* name : {"RANK", "LOCAL_RANK"}) setenv(name, std::to_string(rank).c_str(), 1);
  }
  if (is_newcomer) {
    // The job's first meeting is over, and its store may have died with rank 0.
    setenv("RANK", "0", 1);
    setenv("WORLD_SIZE", "1", 1);
    for (const char* name : {"MASTER_ADDR", "MASTER_PORT"}) unsetenv(name);
  }
  if (job_.bind) core::bind_to(share_of(cores_, rank, job_.ranks));
  if (rank != 0) {
    const Descriptor nothing =
        Descriptor::checked(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null");
    dup2(nothing.get(), STDIN_FILENO);
  }
  pthread_sigmask(SIG_SETMASK, &signal_mask_, nullptr);
}

pid_t Spawner::spawn(int rank, bool is_newcomer) const {
  // The pipe closes empty when the rank has started, or carries the reason why it could not.
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) core::fail_system("make a pipe");
  Descriptor reader(ends[0]);
  Descriptor writer(ends[1]);

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) core::fail_system(fmt::format("start rank {}", rank));
  if (child == 0) {
    std::exit(run_guarded([&] {
      reader = {};
      become(rank, is_newcomer, parent);
      if (!job_.command.empty()) return execute_or_tell(job_.command, writer);
      writer = {};
      return job_.function();
    }));
  }

  writer = {};
  int error_number = 0;
  if (read(reader.get(), &error_number, sizeof(error_number)) > 0)
    throw CannotExecute{error_number};
  return child;
}

}  // namespace ringlet::cli
