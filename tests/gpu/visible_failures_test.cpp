// A failure must show, even to a program that only waits for its stream.
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmath>
#include <set>

#include "gpu.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

const Assignments small{"RINGLET_PIECE_SIZE=8192", "RINGLET_GPU_BLOCKS=2"};

class StandardError {
 public:
  StandardError() { dup2(file_, STDERR_FILENO); }
  StandardError(const StandardError&) = delete;
  ~StandardError() {
    dup2(before_, STDERR_FILENO);
    close(before_);
    close(file_);
  }

  // Waits until it has the text, for 30 seconds at most.
  bool gets(const std::string& text) const {
    std::string all(1 << 16, '\0');
    for (int i = 0; i < 3000; ++i, sleep_seconds(0.01)) {
      if (pread(file_, all.data(), all.size(), 0) > 0 && all.find(text) != all.npos) return true;
    }
    return false;
  }

 private:
  int before_ = dup(STDERR_FILENO);
  int file_ = memfd_create("stderr", 0);
};

// The process's own connected TCP sockets.
std::set<int> tcp_sockets() {
  std::set<int> found;
  for (int number = 0; number < 1024; ++number) {
    sockaddr_storage peer{};
    socklen_t size = sizeof peer;
    if (getpeername(number, reinterpret_cast<sockaddr*>(&peer), &size) == 0 &&
        (peer.ss_family == AF_INET || peer.ss_family == AF_INET6))
      found.insert(number);
  }
  return found;
}

}  // namespace

TEST_CASE("a failure on the GPU is logged as an error, with no further call") {
  for (const bool has_callback : {false, true}) {
    run_on_gpus(Ranks::processes, 2, small, [&](Communicator& comm, Gpu& gpu) {
      const std::span values = gpu.put(std::vector<float>(600, 1));
      comm.all_reduce(values, RINGLET_SUM, {.stream = gpu.stream});
      gpu.finish();
      const auto ignore = [](void*, ringlet_log_level_t, const char*) {};
      if (has_callback) check(ringlet_set_log_callback(ignore, nullptr, RINGLET_LOG_WARNING));
      CUgraphExec graph = gpu.capture([&] {
        comm.all_reduce(values, comm.rank() == 0 ? RINGLET_SUM : RINGLET_MAX,
                        {.stream = gpu.stream});
      });
      const StandardError log;
      comm.barrier();
      gpu.replay(graph);
      CHECK(log.gets("ringlet error: rank " + std::to_string(comm.rank()) +
                     "'s calls on the GPU have failed"));
      CHECK(log.gets("all_reduce(float32[600], max, on a GPU)"));
    });
  }
}

TEST_CASE("a call that the host skips fills its output with NaN, and keeps what is only input") {
  run_on_gpus(Ranks::threads, 2, small, [](Communicator& comm, Gpu& gpu) {
    const Options options{.stream = gpu.stream};
    const std::span values = gpu.put(std::vector<float>(4, 1));
    comm.all_reduce(values, RINGLET_SUM, options);
    gpu.finish();
    comm.barrier();
    const auto nans_after = [&](const std::function<void()>& call) {
      gpu.put(std::vector<float>(4, 1));
      expect_error(RINGLET_ERROR_ABORTED, {}, call);
      std::string marks;
      for (const float value : gpu.get(values)) marks += std::isnan(value) ? 'x' : '.';
      return marks;
    };
    if (comm.rank() == 1) return;
    comm.abort();
    CHECK_EQ(nans_after([&] { comm.all_reduce(values.first(3), RINGLET_SUM, options); }), "xxx.");
    CHECK_EQ(nans_after([&] { comm.all_gather(values.first(2), values, options); }), "..xx");
    CHECK_EQ(nans_after([&] { comm.broadcast(values, 0, options); }), "....");
    CHECK_EQ(nans_after([&] { comm.broadcast(values, 1, options); }), "xxxx");
    CHECK_EQ(nans_after([&] { comm.send(values, 1, options); }), "....");
    CHECK_EQ(nans_after([&] { group([&] { comm.recv(values.last(1), 1, options); }); }), "...x");
    const Output bytes(values.data(), 8, RINGLET_UINT8);
    CHECK_EQ(nans_after([&] { comm.recv(bytes, 1, options); }), "xx..");
  });
}

TEST_CASE("a proxied link that is cut between two living ranks is mended") {
  const Assignments settings = routes[6].settings({small[0], small[1], "RINGLET_TIMEOUT=25"});
  run_on_gpus(Ranks::processes, 2, settings, [](Communicator& comm, Gpu& gpu) {
    const std::span values = gpu.put(std::vector<float>(50000, 1));
    const auto call = [&] { comm.all_reduce(values, RINGLET_SUM, {.stream = gpu.stream}); };
    const auto exchange = [&] {
      group([&] {
        comm.send(values.first(8), 1 - comm.rank(), {.stream = gpu.stream});
        comm.recv(values.last(8), 1 - comm.rank(), {.stream = gpu.stream});
      });
      gpu.finish();
    };
    call();
    gpu.finish();
    comm.barrier();
    const std::set<int> others = tcp_sockets();
    comm.barrier();
    exchange();
    comm.barrier();
    for (const int socket : tcp_sockets()) {
      if (comm.rank() == 0 && !others.contains(socket)) shutdown(socket, SHUT_RDWR);
    }
    gpu.put(std::vector<float>(8, static_cast<float>(10 + comm.rank())));
    comm.barrier();
    exchange();
    comm.throw_if_failed();
    CHECK(gpu.get(values.last(8)) == std::vector<float>(8, static_cast<float>(11 - comm.rank())));
  });
}
