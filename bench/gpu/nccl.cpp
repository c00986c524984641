#include "bench/gpu/nccl.hpp"

#include <dlfcn.h>

#include "base/error.hpp"

namespace ringlet::bench {
namespace {

// As in nccl.h, throughout NCCL 2.
constexpr int nccl_uint8 = 1;
constexpr int nccl_float32 = 7;
constexpr int nccl_sum = 0;

}  // namespace

template <typename Function>
Function* Nccl::find(const char* name) const {
  void* function = dlsym(library_, name);
  if (function == nullptr) core::fail(RINGLET_ERROR_SYSTEM, "this NCCL lacks {}", name);
  return reinterpret_cast<Function*>(function);
}

void Nccl::check(int result, const char* action) const {
  if (result == 0) return;
  core::fail(RINGLET_ERROR_SYSTEM, "NCCL cannot {}: {}", action,
             find<const char*(int)>("ncclGetErrorString")(result));
}

Nccl::Nccl(void* library, const Team& team) : library_(library) {
  int version = 0;
  check(find<int(int*)>("ncclGetVersion")(&version), "tell its version");
  name_ = fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);

  std::vector<int> gpus;
  for (const Rank& rank : team.ranks()) gpus.push_back(rank.gpu.ordinal());
  std::vector<void*> comms(gpus.size());
  const auto destroy = find<int(void*)>("ncclCommDestroy");
  check(find<int(void**, int, const int*)>("ncclCommInitAll")(
            comms.data(), static_cast<int>(gpus.size()), gpus.data()),
        "set up its communicators");
  for (void* comm : comms) comms_.emplace_back(comm, destroy);
}

Action Nccl::sum(std::size_t bytes) const {
  const auto all_reduce =
      find<int(const void*, void*, std::size_t, int, int, void*, void*)>("ncclAllReduce");
  return [this, all_reduce, bytes](const Rank& rank) {
    check(all_reduce(rank.input.get(), rank.output.get(), bytes / sizeof(float), nccl_float32,
                     nccl_sum, comms_[rank.number].get(), rank.gpu.stream()),
          "queue an all-reduce");
  };
}

Action Nccl::pass(std::size_t bytes) const {
  const auto start = find<int()>("ncclGroupStart");
  const auto end = find<int()>("ncclGroupEnd");
  const auto send = find<int(const void*, std::size_t, int, int, void*, void*)>("ncclSend");
  const auto recv = find<int(void*, std::size_t, int, int, void*, void*)>("ncclRecv");
  return [this, start, end, send, recv, bytes](const Rank& rank) {
    void* comm = comms_[rank.number].get();
    check(start(), "start a group");
    check(send(rank.input.get(), bytes, nccl_uint8, rank.next(), comm, rank.gpu.stream()), "send");
    check(recv(rank.output.get(), bytes, nccl_uint8, rank.previous(), comm, rank.gpu.stream()),
          "receive");
    check(end(), "queue a group");
  };
}

}  // namespace ringlet::bench
