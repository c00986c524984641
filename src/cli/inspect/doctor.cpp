#include <fmt/core.h>
#include <sys/resource.h>

#include <future>
#include <numeric>
#include <ringlet/ringlet.hpp>

#include "base/text.hpp"
#include "cli/console.hpp"
#include "cli/inspect/inspect.hpp"

namespace ringlet::cli {
namespace {

struct Subject {
  const char* name;
  const char* advice;
};

constexpr Subject transports[] = {
    {"shm", "It needs memfd_create, Unix sockets, and `ulimit -f` above a few MiB."},
    {"verbs",
     "It needs a build with libibverbs, an active port in `ibv_devinfo` (in a container, "
     "/dev/infiniband), and `ulimit -l unlimited`."},
    {"ucx",
     "It needs a build with UCX 1.13 or newer, and a transport in `ucx_info -d` that reports a "
     "peer's failure."},
    {"tcp", "It needs the loopback interface up, and a RINGLET_SOCKET_FAMILY that this host has."},
};
constexpr Subject cuda{
    "cuda",
    "It needs a build with nvcc, NVIDIA's driver for that CUDA, and a GPU in `nvidia-smi`."};

void all_reduce_over(const std::string& transport) {
  const std::string choice = "RINGLET_TRANSPORTS=" + transport;
  const char* const settings[] = {choice.c_str(), "RINGLET_SOCKET_IFNAME=lo", "RINGLET_LOG=off",
                                  nullptr};
  const ringlet_config_t config{sizeof config, 10, nullptr, settings};
  const ringlet_id_t id = create_id(&config);
  const auto be_rank = [&](int rank) {
    const Communicator comm(id, rank, 2, &config);
    std::vector<int> values(1 << 18);
    std::iota(values.begin(), values.end(), rank);
    comm.all_reduce(values);
    for (int i = 0; i < std::ssize(values); ++i) {
      if (values[i] != 2 * i + 1) throw std::runtime_error("a sum came out wrong");
    }
  };
  std::future<void> other = std::async(std::launch::async, be_rank, 1);
  be_rank(0);
  other.get();
}

void allocate_on_gpu() {
  void* memory = nullptr;
  check(ringlet_mem_alloc_cuda(0, 1, &memory));
  check(ringlet_mem_free(memory));
}

// ringlet/_doctor.py lays out its findings in the same way.
void report(const char* name, const std::string& finding, const char* advice = nullptr) {
  print(fmt::format("{:<9}{}\n", name, finding));
  if (advice != nullptr) print(fmt::format("{:<9}{}\n", "", advice));
}

bool works(const Subject& subject, const char* success, const std::function<void()>& trial) {
  try {
    trial();
  } catch (const std::runtime_error& error) {
    report(subject.name, fmt::format("does not work: {}", error.what()), subject.advice);
    return false;
  }
  report(subject.name, success);
  return true;
}

rlim_t limit_of(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

// After a trial, because the library raises its own limit as far as it may.
void report_descriptors() {
  constexpr rlim_t ample = 4096;
  const rlim_t files = limit_of(RLIMIT_NOFILE);
  if (files >= ample) return report("files", fmt::format("enough: {} may be open", files));
  report("files", fmt::format("low: {} may be open", files),
         "A rank needs 3 for each process on its host, and 1 or more for each TCP link of each "
         "communicator. For a large job, raise `ulimit -Hn`.");
}

void report_locked_memory() {
  const rlim_t bytes = limit_of(RLIMIT_MEMLOCK);
  if (bytes == RLIM_INFINITY) return report("memlock", "enough: unlimited");
  report("memlock", fmt::format("limited: {} may be locked", core::format_bytes(bytes)),
         "Only RDMA needs more, some MiB for each link. For that, set `ulimit -l unlimited`.");
}

}  // namespace

int run_doctor() {
  Communicator::alone();  // a bad setting is no transport's fault
  bool any = false;
  for (const Subject& transport : transports)
    any |= works(transport, "works", [&] { all_reduce_over(transport.name); });
  works(cuda, "works: GPU 0 loaded the kernels and gave memory", allocate_on_gpu);
  report_descriptors();
  report_locked_memory();
  return any ? 0 : exit_failure;
}

}  // namespace ringlet::cli
