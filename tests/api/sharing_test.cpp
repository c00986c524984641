// What the communicators of one process share, and what they must not.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "support/build.hpp"
#include "support/job.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

int control_threads() {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    count += name == "ringlet-control" ? 1 : 0;
  }
  return count;
}

void use(const Communicator& comm, int salt) {
  std::vector<int> sums{salt + comm.rank(), 1};
  comm.all_reduce(sums);
  CHECK(sums == std::vector{comm.size() * salt + comm.size() * (comm.size() - 1) / 2, comm.size()});
  std::vector<int, Allocator<int>> all(3000 * comm.size());
  const std::vector<int, Allocator<int>> own(3000, salt - comm.rank());
  comm.all_gather(own, all);
  CHECK_EQ(all.back(), salt - comm.size() + 1);
}

// As PyTorch makes its groups: with a rendezvous and a secret of its own.
Communicator independent(const Communicator& helper, const Config& config = Config()) {
  ringlet_id_t id = helper.rank() == 0 ? create_id(config) : ringlet_id_t{};
  helper.broadcast({&id, sizeof id, RINGLET_UINT8}, 0);
  return {id, helper.rank(), helper.size(), config};
}

}  // namespace

TEST_CASE("250 communicators cost one control thread, and fit in 1024 descriptors") {
  for (const bool splits : {true, false}) {
    run_processes({0, 0, 0, 0}, {}, [&](Communicator& world) {
      const rlimit limit{1024, 1024};
      REQUIRE_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
      const int count = sanitized ? 25 : 250;
      std::vector<Communicator> comms;
      for (int i = 0; i < count; ++i) {
        comms.push_back(splits ? world.split(0, (world.rank() + i) % 4) : independent(world));
        use(comms.back(), i);
      }
      use(comms.front(), 7);
      CHECK_EQ(control_threads(), 1);
      CHECK_LT(std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}), count + 80);

      // So many notices at once do not fit a socket's buffer.
      world.barrier();
      const std::string reason(2500, 'x');
      for (const Communicator& comm : comms) {
        if (world.rank() == 1) comm.abort(reason.c_str());
      }
      for (const Communicator& comm : comms)
        expect_error(RINGLET_ERROR_ABORTED, {"aborted: xxx"}, [&] { comm.barrier(); });
      use(world, 1);
    });
  }
}

TEST_CASE("a death shows in every communicator that shares the connection") {
  run_processes({0, -SIGKILL, 0}, {}, [](Communicator& world) {
    std::vector<Communicator> comms;
    comms.push_back(independent(world));
    comms.push_back(world.split(0, -world.rank()));
    Communicator survivors = world.split(world.rank() == 1 ? 1 : 0);
    world = {};  // the connections outlive the communicator that made them
    ringlet_barrier(comms[0].get(), nullptr, nullptr);  // a slow rank may meet the death even here
    if (comms[0].rank() == 1) raise(SIGKILL);
    std::vector<int> nothing(1);
    for (const Communicator& comm : comms) {
      expect_error(RINGLET_ERROR_PEER, {"rank 1 (host", "died"},
                   [&] { comm.recv(nothing, RINGLET_ANY_SOURCE); });
    }
    use(survivors, 3);
  });
}

TEST_CASE("a rank that destroys one communicator is gone from that one only") {
  run_processes({0, 0}, {}, [](Communicator& world) {
    Communicator child = world.split(0);
    use(child, 1);
    if (world.rank() == 1) {
      child = {};
    } else {
      expect_error(RINGLET_ERROR_PEER, {"rank 1 (host", "destroyed its communicator"},
                   [&] { child.barrier(); });
    }
    use(world, 2);
  });
}

TEST_CASE("a forked child makes communicators with a control thread of its own") {
  if (sanitized)
    return;  // ThreadSanitizer lets no forked child of a threaded process start threads
  run_processes({0, 0}, {}, [](Communicator& world) {
    use(world, 1);
    ringlet_id_t id = world.rank() == 0 ? create_id(Config()) : ringlet_id_t{};
    world.broadcast({&id, sizeof id, RINGLET_UINT8}, 0);
    const int rank = world.rank();
    const pid_t child = fork();
    if (child == 0) {
      Communicator own(id, rank, 2, Config());
      std::vector<int> sum{rank + 1};
      if (rank == 1) sleep_seconds(0.05);
      own.all_reduce(sum);
      own = {};
      _exit(sum[0] == 3 ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK_EQ(status, 0);
    use(world, 2);
  });
}
