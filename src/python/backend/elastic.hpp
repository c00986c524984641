// What ringlet.torch.Elastic needs of the C API and c10d has no call for. Each function blocks, and
// is called without the GIL.
#pragma once

#include <pybind11/stl.h>

#include <bit>
#include <numeric>
#include <tuple>

#include "backend.hpp"
#include "ringlet/elastic.h"

namespace ringlet::pytorch::elastic {

using BackendPointer = c10::intrusive_ptr<Backend>;
using Id = std::array<uint8_t, RINGLET_ID_BYTES>;
// The buffer, its first shard, and its number of shards.
using PartialSum = std::tuple<at::Tensor, int, int>;

constexpr const char* kName = "elastic job";

inline double timeout_of(const Backend& backend) { return to_seconds(backend.options()->timeout); }

// It has no alias, since the watchdog of a backend that replaces NCCL would end a survivor.
inline BackendPointer backend_like(const Backend& model, const Communicator& communicator) {
  return c10::make_intrusive<Backend>(communicator, model.options()->timeout,
                                      Aliases{"ringlet", "ringlet"});
}

template <typename Function, typename... Arguments>
Communicator make(Function function, const nccl::Assignments& settings, double timeout,
                  Arguments... arguments) {
  ringlet_comm_t handle = nullptr;
  check(function(arguments..., nccl::RingletConfig(kName, settings, timeout), &handle));
  return own(handle);
}

// Calls `start` with the communicator, and with options that let Ctrl-C end the call.
template <typename Start>
void run(const Backend& backend, Start start) {
  const Communicator communicator = backend.group()->open_communicator();
  CtrlC ctrl_c;
  ringlet_options_t options = RINGLET_OPTIONS_INIT;
  options.timeout = timeout_of(backend);
  options.memory = RINGLET_MEMORY_HOST;
  options.wire = RINGLET_WIRE_EXACT;
  options.interrupted = &CtrlC::ask;
  options.context = &ctrl_c;
  const ringlet_result_t result = start(communicator.get(), &options);
  ctrl_c.raise_if_pressed();
  check(result);
}

inline std::vector<int> lost_ranks(const Backend& backend) {
  const Communicator communicator = backend.group()->open_communicator();
  const int* ranks = nullptr;
  const int count = ringlet_comm_lost_ranks(communicator.get(), &ranks);
  return {ranks, ranks + count};
}

inline BackendPointer duplicate(const Backend& backend) {
  const Communicator parent = backend.group()->open_communicator();
  return backend_like(backend,
                      make(ringlet_comm_split, {}, timeout_of(backend), parent.get(), 0, 0));
}

inline bool agree(const Backend& backend, bool vote) {
  int verdict = 0;
  check(ringlet_comm_agree(backend.group()->open_communicator().get(), vote ? 1 : 0,
                           timeout_of(backend), &verdict));
  return verdict != 0;
}

inline BackendPointer recover(const Backend& backend) {
  const Communicator parent = backend.group()->open_communicator();
  return backend_like(backend, make(ringlet_comm_recover, {}, timeout_of(backend), parent.get()));
}

// `world` is the program's own backend, whose settings the job has.
inline Id create_id(const Backend& world) {
  const nccl::Assignments settings = world.aliases().settings();
  ringlet_id_t id;
  check(ringlet_id_create(nccl::RingletConfig(kName, settings), &id));
  return std::bit_cast<Id>(id);
}

// If it returns, every newcomer has the communicator too, and so will come to its agreements.
inline BackendPointer grow(const Backend& backend, const Id& id, int size, double timeout) {
  const Communicator parent = backend.group()->open_communicator();
  const auto plain = std::bit_cast<ringlet_id_t>(id);
  const Communicator larger = make(ringlet_comm_grow, {}, timeout, parent.get(), &plain, size);
  check(ringlet_barrier(larger.get(), nullptr, nullptr));
  return backend_like(backend, larger);
}

inline BackendPointer join(const Backend& world, const Id& id, int rank, int size, double timeout) {
  const auto plain = std::bit_cast<ringlet_id_t>(id);
  const Communicator larger =
      make(ringlet_comm_init, world.aliases().settings(), timeout, &plain, rank, size);
  // Even if this fails, the members' barrier may have succeeded. The error sticks for the next
  // call.
  ringlet_barrier(larger.get(), nullptr, nullptr);
  return backend_like(world, larger);
}

// Throws if the communicator has failed or a rank has died. It first waits for calls on a GPU.
inline void require_health(const Backend& backend) {
  const Communicator communicator = backend.group()->open_communicator();
  wait_until(Deadline::max(), [&](double seconds) {
    int done = 0;
    check(ringlet_comm_drain(communicator.get(), seconds, &done));
    return done != 0;
  });
  check(ringlet_comm_check(communicator.get()));
}

inline std::vector<std::string> gather(const Backend& backend, const std::string& own) {
  const size_t own_size = own.size();
  std::vector<size_t> sizes(backend.getSize());
  run(backend, [&](ringlet_comm_t comm, const ringlet_options_t* options) {
    return ringlet_all_gather(comm, &own_size, sizes.data(), 1, RINGLET_UINT64, options, nullptr);
  });
  std::string all(std::reduce(sizes.begin(), sizes.end()), '\0');
  run(backend, [&](ringlet_comm_t comm, const ringlet_options_t* options) {
    return ringlet_all_gatherv(comm, own.data(), all.data(), sizes.data(), nullptr, RINGLET_UINT8,
                               options, nullptr);
  });
  std::vector<std::string> parts(sizes.size());
  for (size_t rank = 0, start = 0; rank < sizes.size(); start += sizes[rank++])
    parts[rank] = all.substr(start, sizes[rank]);
  return parts;
}

inline void reproducible_sum(const Backend& backend, const std::vector<PartialSum>& inputs,
                             int shards, const at::Tensor& output) {
  const auto data_of = [&](const at::Tensor& tensor) {
    if (!tensor.is_cpu() || !tensor.is_contiguous() || !tensor.is_floating_point() ||
        tensor.scalar_type() != output.scalar_type() || tensor.numel() != output.numel())
      fail("a reproducible sum takes contiguous CPU tensors of one floating-point type and size");
    return tensor.mutable_data_ptr();
  };
  std::vector<ringlet_partial_sum_t> nodes;
  nodes.reserve(inputs.size());
  for (const auto& [tensor, first, count] : inputs)
    nodes.push_back({data_of(tensor), first, count});
  run(backend, [&](ringlet_comm_t comm, const ringlet_options_t* options) {
    return ringlet_reproducible_sum(comm, nodes.data(), static_cast<int>(nodes.size()), shards,
                                    data_of(output), output.numel(),
                                    arithmetic_type(output.scalar_type()).value(), options);
  });
}

inline void bind(pybind11::module_& module) {
  const pybind11::call_guard<pybind11::gil_scoped_release> without_gil;
  module.def("duplicate", &duplicate, without_gil);
  module.def("agree", &agree, without_gil);
  module.def("lost_ranks", &lost_ranks, without_gil);
  module.def("recover", &recover, without_gil);
  module.def("create_id", &create_id, without_gil);
  module.def("grow", &grow, without_gil);
  module.def("join", &join, without_gil);
  module.def("require_health", &require_health, without_gil);
  module.def("reproducible_sum", &reproducible_sum, without_gil);
  module.def("gather", [](const Backend& backend, const std::string& own) {
    std::vector<std::string> parts;
    {
      const pybind11::gil_scoped_release released;
      parts = gather(backend, own);
    }
    return std::vector<pybind11::bytes>(parts.begin(), parts.end());
  });
}

}  // namespace ringlet::pytorch::elastic
