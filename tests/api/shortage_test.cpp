// Each system call and each allocation of one rank fails in turn, through set-up, first calls, a
// split and a grow. Every rank must get the right results, or an error that blames that rank.
//
// TEST_SHORTAGE_STRIDE=1 tries them all, and holds every rank to 2 s. By default it is a sample,
// with time to spare for a busy machine. TEST_SHORTAGE_ONLY="VARIANT NUMBER" repeats one trial.
#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <list>

#include "saboteur.hpp"
#include "support/job.hpp"

using namespace ringlet::test;

namespace {

constexpr int founders = 3;
constexpr int processes = founders + 1;  // the last joins at the grow
constexpr int trials_at_once = 8;
constexpr const char* passed_on = "the child has failed, and blames the victim";

struct Variant {
  Resource resource;
  int victim;
  const char* transports;
  bool uses_store;  // or else meets at an address
};

// Rank 0 also holds the roots.
constexpr Variant variants[] = {
    {Resource::system_call, 0, "RINGLET_TRANSPORTS=shm,tcp", true},
    {Resource::system_call, 1, "RINGLET_TRANSPORTS=shm", false},
    {Resource::system_call, 0, "RINGLET_TRANSPORTS=tcp", false},
    {Resource::system_call, 3, "RINGLET_TRANSPORTS=tcp", true},
    {Resource::allocation, 0, "RINGLET_TRANSPORTS=shm,tcp", true},
    {Resource::allocation, 1, "RINGLET_TRANSPORTS=tcp", false},
};

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Report {
  const char* stage;
  ringlet_result_t code;
  int blamed_count, blamed;
  bool wrong;
  double seconds;  // of the stage that failed
  char message[400];
  std::atomic<bool> done;
};

// Shared by a trial's processes.
struct Board {
  ringlet_id_t store_id, grow_id;
  std::atomic<bool> store_id_set, grow_id_set;
  std::atomic<int> started;
  char root[32];
  long uses;
  const char* sabotaged;
  Report reports[processes];
};

template <typename Condition>
bool await(Condition condition, double seconds) {
  for (const double end = now() + seconds; !condition(); usleep(500)) {
    if (now() > end) return false;
  }
  return true;
}

// One process's program. Nothing here allocates, so that only Ringlet meets the failure.
class Rank {
 public:
  Rank(Board& board, const Variant& variant, int rank)
      : board_(board),
        report_(board.reports[rank]),
        variant_(variant),
        rank_(rank),
        config_({variant.transports, "RINGLET_TIMEOUT=20",
                 std::getenv("TEST_SHORTAGE_ONLY") != nullptr ? "RINGLET_LOG=info"
                                                              : "RINGLET_LOG=off"}) {}

  void live() {
    ringlet_comm_t world = nullptr;
    ringlet_comm_t child = nullptr;
    ringlet_comm_t larger = nullptr;
    if (rank_ == founders) {
      // It comes when rank 0 is about to grow, as a launcher would start it.
      await([&] { return board_.grow_id_set || board_.reports[0].done; }, 60);
      if (board_.grow_id_set && stage("join", [&] {
            return ringlet_comm_init(&board_.grow_id, rank_, processes, config_, &larger);
          }))
        first_calls("calls after the grow", larger);
      return;
    }
    const auto grow = [&] {
      if (rank_ == 0) {
        // Making an id concerns no other rank, so a program can simply try again.
        for (int i = 0; i < 2 && !board_.grow_id_set; ++i)
          board_.grow_id_set = ringlet_id_create(config_, &board_.grow_id) == RINGLET_SUCCESS;
      }
      return ringlet_comm_grow(world, &board_.grow_id, processes, config_, &larger);
    };
    const bool finished =
        stage("set-up", [&] { return set_up(&world); }) && first_calls("first calls", world) &&
        stage("split", [&] { return ringlet_comm_split(world, 0, rank_, config_, &child); }) &&
        first_calls("calls after the split", child) && stage("grow", grow) &&
        first_calls("calls after the grow", larger);
    // Ranks that the error found in another communicator wait there. A program that gives up
    // tells them, and an earlier error stays.
    for (ringlet_comm_t comm : {world, child, larger}) {
      if (!finished && comm != nullptr && rank_ == variant_.victim)
        ringlet_comm_abort(comm, "it gave up");
    }
    // The child can fail after the victim's last call in it. Then only this rank knows.
    if (!finished && std::string_view(report_.stage) == "calls after the split" &&
        report_.blamed == variant_.victim)
      ringlet_comm_abort(world, passed_on);
  }

 private:
  ringlet_result_t set_up(ringlet_comm_t* comm) {
    if (!variant_.uses_store)
      return ringlet_comm_init_at(board_.root, rank_, founders, config_, comm);
    ringlet_store_t store = RINGLET_STORE_INIT;
    store.context = &board_;
    store.set = [](void* context, const char*, const void* value, size_t bytes) {
      auto& board = *static_cast<Board*>(context);
      std::memcpy(&board.store_id, value, bytes);
      board.store_id_set = true;
      return 0;
    };
    store.get = [](void* context, const char*, void* value, size_t bytes, double seconds) {
      auto& board = *static_cast<Board*>(context);
      if (!await([&] { return board.store_id_set.load(); }, seconds)) return 1;
      std::memcpy(value, &board.store_id, bytes);
      return 0;
    };
    return ringlet_comm_init_store(&store, rank_, founders, config_, comm);
  }

  // A blocking collective, an asynchronous one, and a message around the ring.
  bool first_calls(const char* name, ringlet_comm_t comm) {
    const int size = ringlet_comm_size(comm);
    const int before = (rank_ + size - 1) % size;
    std::array<int, 2> sums{rank_ + 1, 100 * rank_};
    int got = -1;
    const bool done = stage(name, [&] {
      ringlet_request_t request = nullptr;
      ringlet_result_t code = ringlet_all_reduce(comm, &sums[0], &sums[0], 1, RINGLET_INT32,
                                                 RINGLET_SUM, nullptr, nullptr);
      if (code == RINGLET_SUCCESS)
        code = ringlet_all_reduce(comm, &sums[1], &sums[1], 1, RINGLET_INT32, RINGLET_MAX, nullptr,
                                  &request);
      if (code == RINGLET_SUCCESS) code = ringlet_request_wait(request);
      if (code == RINGLET_SUCCESS)
        code = ringlet_send(comm, &rank_, 1, RINGLET_INT32, (rank_ + 1) % size, nullptr, nullptr);
      if (code == RINGLET_SUCCESS)
        code = ringlet_recv(comm, &got, 1, RINGLET_INT32, before, nullptr, nullptr, nullptr);
      return code;
    });
    report_.wrong |=
        done && (sums != std::array{size * (size + 1) / 2, 100 * (size - 1)} || got != before);
    return done;
  }

  template <typename Action>
  bool stage(const char* name, Action action) {
    report_.stage = name;
    const double start = now();
    report_.code = action();
    report_.seconds = std::max(report_.seconds, now() - start);
    if (report_.code == RINGLET_SUCCESS) return true;
    const int* ranks = nullptr;
    report_.blamed_count = ringlet_last_error_ranks(&ranks);
    report_.blamed = report_.blamed_count > 0 ? ranks[0] : -1;
    std::strncpy(report_.message, ringlet_last_error(), sizeof report_.message - 1);
    return false;
  }

  Board& board_;
  Report& report_;
  const Variant& variant_;
  int rank_;
  Config config_;
};

class Trial {
 public:
  Trial(int variant, long number)
      : variant_(variant),
        number_(number),
        board_(*static_cast<Board*>(mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE,
                                         MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {
    // Bound but not listening, it keeps the port for the root, which may bind it too.
    const int yes = 1;
    setsockopt(port_, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t size = sizeof address;
    REQUIRE_EQ(bind(port_, reinterpret_cast<sockaddr*>(&address), size), 0);
    getsockname(port_, reinterpret_cast<sockaddr*>(&address), &size);
    fmt::format_to(board_.root, "127.0.0.1:{}", ntohs(address.sin_port));
    for (int rank = 0; rank < processes; ++rank) {
      if ((pids_[rank] = fork()) == 0) be_rank(rank);
    }
  }
  Trial(const Trial&) = delete;
  // The ranks stay until now, so that no rank learns of a fault merely from another's exit.
  ~Trial() {
    for (const pid_t pid : pids_) kill(pid, SIGKILL);
    for (const pid_t pid : pids_) waitpid(pid, nullptr, 0);
    munmap(&board_, sizeof board_);
    close(port_);
  }

  bool has_ended() const { return now() > began_ + 30 || all_done(); }
  const Board& board() const { return board_; }

  // Gives whether any rank got an error.
  bool judge(double seconds) const {
    bool failed = false;
    bool right = true;
    std::string story = fmt::format(
        "TEST_SHORTAGE_ONLY=\"{} {}\": {} failed on rank {}", variant_, number_,
        board_.sabotaged != nullptr ? board_.sabotaged : "nothing", variants[variant_].victim);
    for (const Report& report : board_.reports) {
      const bool blames_victim =
          (report.blamed_count == 1 && report.blamed == variants[variant_].victim) ||
          std::strstr(report.message, passed_on) != nullptr;
      failed |= report.code != RINGLET_SUCCESS;
      right &= report.done && !report.wrong && report.seconds < seconds &&
               (report.code == RINGLET_SUCCESS || (blames_victim && board_.sabotaged != nullptr));
      story += fmt::format("\n  {}{}{}, {:.2f} s, blames {}: {}",
                           report.done ? "" : "HUNG OR CRASHED in ", report.wrong ? "WRONG " : "",
                           report.stage != nullptr ? report.stage : "nothing", report.seconds,
                           report.blamed_count > 0 ? report.blamed : -1, report.message);
    }
    CHECK_MESSAGE(right, story);
    return failed;
  }

 private:
  bool all_done() const {
    return std::all_of(std::begin(board_.reports), std::end(board_.reports),
                       [](const Report& report) { return report.done.load(); });
  }

  [[noreturn]] void be_rank(int rank) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // The test framework's handlers would print from here.
    for (const int number : {SIGABRT, SIGSEGV}) signal(number, SIG_DFL);
    const Variant& variant = variants[variant_];
    Rank program(board_, variant, rank);
    ++board_.started;
    await([&] { return board_.started == processes; }, 60);
    if (rank == variant.victim) sabotage(variant.resource, number_);
    program.live();
    if (rank == variant.victim) {
      board_.uses = stop_sabotage();
      board_.sabotaged = sabotaged();
    }
    board_.reports[rank].done = true;
    while (true) pause();
  }

  int variant_;
  long number_;
  Board& board_;
  int port_ = socket(AF_INET, SOCK_STREAM, 0);
  std::array<pid_t, processes> pids_{};
  double began_ = now();
};

long count_uses(int variant) {
  const Trial trial(variant, -1);
  await([&] { return trial.has_ended(); }, 60);
  CHECK_FALSE(trial.judge(20));
  return trial.board().uses;
}

}  // namespace

TEST_CASE("whichever system call or allocation fails, all ranks go on or blame the right one") {
  if (char* only = std::getenv("TEST_SHORTAGE_ONLY")) {
    const auto variant = static_cast<int>(std::strtol(only, &only, 10));
    const Trial trial(variant, std::strtol(only, nullptr, 10));
    await([&] { return trial.has_ended(); }, 60);
    trial.judge(2);
    return;
  }
  const char* given = std::getenv("TEST_SHORTAGE_STRIDE");
  for (int variant = 0; variant < std::ssize(variants); ++variant) {
    const long uses = count_uses(variant);
    REQUIRE_GT(uses, 50);
    const long stride = given != nullptr ? std::strtol(given, nullptr, 10) : uses / 30;
    int tried = 0;
    int struck = 0;
    int failed = 0;
    std::list<Trial> running;
    for (long number = 0; number < uses || !running.empty(); usleep(1000)) {
      for (; number < uses && running.size() < trials_at_once; number += stride, ++tried)
        running.emplace_back(variant, number);
      running.remove_if([&](const Trial& trial) {
        if (!trial.has_ended()) return false;
        struck += trial.board().sabotaged != nullptr ? 1 : 0;
        failed += trial.judge(given != nullptr ? 2 : 15) ? 1 : 0;
        return true;
      });
    }
    MESSAGE(fmt::format(
        "variant {}: {} trials of {} uses; {} met the failure, and {} ended in an error", variant,
        tried, uses, struck, failed));
    CHECK_GT(failed, 0);
  }
}
