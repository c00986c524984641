#include "support/job.hpp"

#include <fmt/core.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <map>
#include <thread>

namespace ringlet::test {
namespace {

// "JOB RANK ATTENDANCE ID". JOB counts the test's calls of run_processes, and ID is in hexadecimal.
// ATTENDANCE is the descriptor of a file in which each rank sets its byte as it starts the body.
constexpr const char* rank_variable = "TEST_RANK";

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

pid_t start_rank(std::string test, int job, int rank, int attendance, const ringlet_id_t& id) {
  std::replace(test.begin(), test.end(), ',', '?');  // a filter is a list of patterns
  std::vector<std::string> arguments{"rank", "--minimal", "--test-case=" + test};
  std::vector<std::string> variables{
      fmt::format("{}={} {} {} ", rank_variable, job, rank, attendance)};
  for (const char byte : id.bytes)
    variables[0] += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  for (char** entry = environ; *entry != nullptr; ++entry) variables.emplace_back(*entry);
  pid_t pid = 0;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, attendance, attendance);  // clears close-on-exec
  const int error = posix_spawn(&pid, "/proc/self/exe", &actions, nullptr,
                                pointers_to(arguments).data(), pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  REQUIRE_EQ(error, 0);
  return pid;
}

void be_rank(int job, int size, const Assignments& settings, const Body& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  char* rest = std::getenv(rank_variable);
  if (rest == nullptr || std::strtol(rest, &rest, 10) != job) return;
  const auto rank = static_cast<int>(std::strtol(rest, &rest, 10));
  const auto attendance = static_cast<int>(std::strtol(rest, &rest, 10));
  const std::string digits = rest + 1;
  ringlet_id_t id;
  for (std::size_t i = 0; i < sizeof id.bytes; ++i) {
    id.bytes[i] = static_cast<char>(std::stoi(digits.substr(2 * i, 2), nullptr, 16));
  }
  INFO("rank ", rank);
  Communicator comm(id, rank, size, Config(settings));
  REQUIRE_EQ(pwrite(attendance, "+", 1, rank), 1);
  close(attendance);
  body(comm);
}

}  // namespace

Config::Config(Assignments settings) : settings_(std::move(settings)) {
  settings_.insert(settings_.begin(),
                   {"RINGLET_SOCKET_IFNAME=lo", "RINGLET_TIMEOUT=60", "RINGLET_LOG=error"});
  for (const std::string& setting : settings_) pointers_.push_back(setting.c_str());
  pointers_.push_back(nullptr);
  plain.settings = pointers_.data();
}

void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&body, index] {
      INFO("thread ", index);
      try {
        body(index);
      } catch (const std::exception& error) {
        FAIL_CHECK(std::string(error.what()));
      } catch (...) {
        FAIL_CHECK("the thread stopped at a failed requirement");
      }
    });
  }
}

void run_threads(int size, const Assignments& settings, const Body& body) {
  if (in_rank_process()) return;
  const Config config(settings);
  const ringlet_id_t id = create_id(config);
  on_threads(size, [&](int rank) {
    Communicator comm(id, rank, size, config);
    body(comm);
  });
}

bool in_rank_process() { return std::getenv(rank_variable) != nullptr; }

void run_processes(const std::vector<int>& endings, const Assignments& settings, const Body& body) {
  static std::map<std::string, int> jobs;
  const std::string test = doctest::getContextOptions()->currentTest->m_name;
  const int job = jobs[test]++;
  const int size = static_cast<int>(endings.size());
  if (in_rank_process()) return be_rank(job, size, settings, body);

  const ringlet_id_t id = create_id(Config(settings));
  const int attendance = memfd_create("attendance", MFD_CLOEXEC);
  REQUIRE_GE(attendance, 0);
  std::vector<pid_t> pids(size);
  for (int rank = 0; rank < size; ++rank) pids[rank] = start_rank(test, job, rank, attendance, id);
  // A rank that has stopped itself stays so until the others have ended.
  for (const bool stopped : {false, true}) {
    for (int rank = 0; rank < size; ++rank) {
      if ((endings[rank] == -SIGSTOP) != stopped) continue;
      int status = 0;
      waitpid(pids[rank], &status, stopped ? WUNTRACED : 0);
      INFO("job ", job, ", rank ", rank);
      CHECK_EQ(WIFEXITED(status)    ? WEXITSTATUS(status)
               : WIFSTOPPED(status) ? -WSTOPSIG(status)
                                    : -WTERMSIG(status),
               endings[rank]);
      if (WIFSTOPPED(status) && kill(pids[rank], SIGKILL) == 0) waitpid(pids[rank], &status, 0);
      char mark = 0;
      const bool ran_the_body = pread(attendance, &mark, 1, rank) == 1 && mark == '+';
      CHECK(ran_the_body);
    }
  }
  close(attendance);
}

void sleep_seconds(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

std::string expect_error(ringlet_result_t code, const std::vector<std::string>& words,
                         const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    std::string message = error.what();
    INFO(message);
    CHECK_EQ(error.code(), code);
    for (const std::string& word : words)
      CHECK_MESSAGE(message.find(word) != std::string::npos, word);
    return message;
  }
  FAIL_CHECK("no error, where one should say: ", words.empty() ? std::string() : words[0]);
  return "";
}

}  // namespace ringlet::test
