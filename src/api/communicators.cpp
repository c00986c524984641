// The entry points that make, query and end communicators.
#include <set>

#include "api/boundary.hpp"
#include "api/group.hpp"
#include "base/text.hpp"
#include "control/meeting.hpp"
#include "ringlet/elastic.h"
#include "runtime/gpu/gpu_rank.hpp"
#include "runtime/gpu/gpus.hpp"

using namespace ringlet::core;

namespace {

Configuration read_config(const ringlet_config_t* given, Settings settings) {
  const auto config =
      read_versioned<ringlet_config_t>(given, RINGLET_CONFIG_INIT, "config", "RINGLET_CONFIG_INIT");
  for (const char* const* entry = config.settings; entry != nullptr && *entry != nullptr; ++entry) {
    settings.assign(*entry);
  }
  settings.timeout = read_timeout(config.timeout, settings.timeout, "config->timeout");
  set_log_level(settings.log_level);
  guard_against_forks();
  Configuration configuration{std::move(settings), config.name != nullptr ? config.name : ""};
  configuration.load();
  return configuration;
}

Configuration read_config(const ringlet_config_t* given) {
  return read_config(given, Settings::from_environment());
}

// These hold only pointers, so making them allocates nothing and cannot fail.
Configure configured(const ringlet_config_t* given) {
  return [given] { return read_config(given); };
}

Configure configured(const ringlet_config_t* given, const Communicator& parent) {
  return [given, &parent] { return read_config(given, parent.configuration.settings); };
}

ringlet_comm_t handle_for(const SharedCommunicator& made) {
  try {
    return new ringlet_comm{made};
  } catch (...) {
    made->errors.fail_here(current_error());
    made->close();
    throw Error(made->errors.error());
  }
}

template <typename Maker>
ringlet_result_t create(const char* function, ringlet_comm_t* comm, const char* name, Maker make) {
  return boundary(function, [&] {
    required(comm, name) = nullptr;
    if (const SharedCommunicator made = make()) *comm = handle_for(made);
  });
}

GpuRank& gpu_rank_for(ringlet_comm_t comm, const void* memory, std::size_t bytes) {
  Communicator& communicator = communicator_of(comm);
  Gpus& gpus = require_gpus();
  const std::optional<int> device = gpus.locate(memory);
  if (!device) refuse("memory is {}, which is not on a GPU", memory);
  if (bytes == 0 || bytes > PTRDIFF_MAX ||
      gpus.locate(static_cast<const std::byte*>(memory) + bytes - 1) != device) {
    refuse("bytes is {}, but must be 1 or more, and all on GPU {}", bytes, *device);
  }
  GpuRank& rank = communicator.gpu_rank(*device);
  rank.check_device(*device);
  return rank;
}

GpuRank& registrar_of(ringlet_comm_t comm, const void* memory) {
  GpuRank* rank = communicator_of(comm).gpu_rank();
  if (rank == nullptr || !rank->has_registration(static_cast<const std::byte*>(memory)))
    refuse("memory is {}, which is not registered", memory);
  return *rank;
}

bool has_rank(ringlet_comm_t comm, int rank) { return rank >= 0 && rank < ringlet_comm_size(comm); }

}  // namespace

ringlet_result_t ringlet_id_create(const ringlet_config_t* config, ringlet_id_t* id) {
  return boundary(__func__, [&] {
    ringlet_id_t& result = required(id, "id");
    result = create_id(read_config(config).settings);
  });
}

ringlet_result_t ringlet_comm_init(const ringlet_id_t* id, int rank, int size,
                                   const ringlet_config_t* config, ringlet_comm_t* comm) {
  return create(__func__, comm, "comm",
                [&] { return set_up_from_id(configured(config), required(id, "id"), rank, size); });
}

ringlet_result_t ringlet_comm_init_env(const ringlet_config_t* config, ringlet_comm_t* comm) {
  return create(__func__, comm, "comm",
                [&] { return set_up_from_environment(configured(config)); });
}

ringlet_result_t ringlet_comm_init_at(const char* root, int rank, int size,
                                      const ringlet_config_t* config, ringlet_comm_t* comm) {
  return create(__func__, comm, "comm",
                [&] { return set_up_at(configured(config), &required(root, "root"), rank, size); });
}

ringlet_result_t ringlet_comm_init_store(const ringlet_store_t* store, int rank, int size,
                                         const ringlet_config_t* config, ringlet_comm_t* comm) {
  return create(__func__, comm, "comm", [&] {
    const auto known = read_versioned<ringlet_store_t>(&required(store, "store"), {}, "store",
                                                       "RINGLET_STORE_INIT");
    if (known.set == nullptr) refuse("store->set is null");
    if (known.get == nullptr) refuse("store->get is null");
    return set_up_from_store(configured(config), known, rank, size);
  });
}

ringlet_result_t ringlet_comm_init_alone(const ringlet_config_t* config, ringlet_comm_t* comm) {
  return create(__func__, comm, "comm", [&] { return set_up_alone(read_config(config)); });
}

ringlet_result_t ringlet_comm_split(ringlet_comm_t comm, int color, int key,
                                    const ringlet_config_t* config, ringlet_comm_t* child) {
  return create(__func__, child, "child", [&] {
    Communicator& parent = communicator_of(comm);
    if (color < RINGLET_NO_COLOR)
      refuse("color is {}, but must be 0 or more, or RINGLET_NO_COLOR", color);
    if (in_group()) fail(RINGLET_ERROR_INVALID_USAGE, "a split cannot be part of a group");
    return split(parent, configured(config, parent), color, key);
  });
}

ringlet_result_t ringlet_comm_shrink(ringlet_comm_t comm, const int* excluded, int count,
                                     const ringlet_config_t* config, ringlet_comm_t* smaller) {
  return create(__func__, smaller, "smaller", [&] {
    Communicator& parent = communicator_of(comm);
    if (count < 0) refuse("count is {}, but must be 0 or more", count);
    if (count > 0) required(excluded, "excluded");
    const std::set<int> ranks(excluded, excluded + count);
    for (const int rank : ranks) check_rank(rank, parent.size, "an excluded rank");
    if (ranks.contains(parent.rank))
      refuse("excluded holds rank {}, which is this one; only those that stay call", parent.rank);
    return shrink(parent, read_config(config, parent.configuration.settings),
                  {ranks.begin(), ranks.end()});
  });
}

ringlet_result_t ringlet_comm_recover(ringlet_comm_t comm, const ringlet_config_t* config,
                                      ringlet_comm_t* survivors) {
  return create(__func__, survivors, "survivors", [&] {
    Communicator& parent = communicator_of(comm);
    if (in_group()) fail(RINGLET_ERROR_INVALID_USAGE, "recovering cannot be part of a group");
    return recover(parent, read_config(config, parent.configuration.settings));
  });
}

ringlet_result_t ringlet_comm_grow(ringlet_comm_t comm, const ringlet_id_t* id, int size,
                                   const ringlet_config_t* config, ringlet_comm_t* larger) {
  return create(__func__, larger, "larger", [&] {
    Communicator& parent = communicator_of(comm);
    check_size(size, "size");
    if (size < parent.size)
      refuse("size is {}, but the communicator already has {} ranks", size, parent.size);
    if (parent.rank == 0) check_id(required(id, "id"));
    if (in_group()) fail(RINGLET_ERROR_INVALID_USAGE, "growing cannot be part of a group");
    return grow(parent, configured(config, parent), parent.rank == 0 ? *id : ringlet_id_t{}, size);
  });
}

ringlet_result_t ringlet_comm_abort(ringlet_comm_t comm, const char* reason) {
  return boundary(__func__, [&] { communicator_of(comm).shared_from_this()->abort(reason); });
}

ringlet_result_t ringlet_comm_destroy(ringlet_comm_t comm) {
  return boundary(__func__, [&] {
    // What a forked child has inherited is left as it lies: its threads are not here to be ended.
    if (comm == nullptr || comm->communicator->is_inherited()) return;
    const std::unique_ptr<ringlet_comm> owner(comm);
    owner->communicator->close();
  });
}

ringlet_result_t ringlet_comm_drain(ringlet_comm_t comm, double seconds, int* done) {
  return boundary(__func__, [&] {
    required(done, "done") = 0;
    const Deadline deadline = after(read_timeout(seconds, 0, "seconds"));
    *done = communicator_of(comm).drain(deadline) ? 1 : 0;
  });
}

ringlet_result_t ringlet_comm_check(ringlet_comm_t comm) {
  return boundary(__func__, [&] {
    if (const std::optional<Error> error = communicator_of(comm).failure(true)) throw Error(*error);
  });
}

ringlet_result_t ringlet_comm_register(ringlet_comm_t comm, void* memory, size_t bytes) {
  return boundary(__func__, [&] {
    if (in_group()) fail(RINGLET_ERROR_INVALID_USAGE, "a registration cannot be part of a group");
    gpu_rank_for(comm, memory, bytes).add_registration(static_cast<std::byte*>(memory), bytes);
  });
}

ringlet_result_t ringlet_comm_offer(ringlet_comm_t comm, void* memory, size_t bytes) {
  return boundary(__func__, [&] {
    gpu_rank_for(comm, memory, bytes).offer_registration(static_cast<std::byte*>(memory), bytes);
  });
}

ringlet_result_t ringlet_comm_deregister(ringlet_comm_t comm, void* memory) {
  return boundary(__func__, [&] {
    registrar_of(comm, memory).remove_registration(static_cast<std::byte*>(memory));
  });
}

ringlet_result_t ringlet_comm_withdraw(ringlet_comm_t comm, void* memory) {
  return boundary(__func__, [&] {
    registrar_of(comm, memory).withdraw_registration(static_cast<std::byte*>(memory));
  });
}

int ringlet_comm_rank(ringlet_comm_t comm) {
  return comm != nullptr ? comm->communicator->rank : -1;
}

int ringlet_comm_size(ringlet_comm_t comm) {
  return comm != nullptr ? comm->communicator->size : -1;
}

int ringlet_comm_is_awaited(ringlet_comm_t comm) {
  return comm != nullptr ? static_cast<int>(comm->communicator->services().calls.is_awaited()) : -1;
}

int ringlet_comm_host_index(ringlet_comm_t comm, int rank) {
  return has_rank(comm, rank) ? comm->communicator->layout.host_of[rank] : -1;
}

const char* ringlet_comm_host_name(ringlet_comm_t comm, int rank) {
  if (!has_rank(comm, rank)) return nullptr;
  return comm->communicator->roster.peers[rank].host_name.c_str();
}

const char* ringlet_comm_transport(ringlet_comm_t comm, int peer) {
  return has_rank(comm, peer) ? comm->communicator->control().links().transport_to(peer) : nullptr;
}

const char* ringlet_comm_gpu_transport(ringlet_comm_t comm, int peer) {
  if (!has_rank(comm, peer)) return nullptr;
  const GpuRank* rank = comm->communicator->gpu_rank();
  return rank != nullptr ? rank->transport_to(peer) : "";
}

const char* ringlet_comm_algorithm(ringlet_comm_t comm) {
  return comm != nullptr ? comm->communicator->algorithm() : nullptr;
}
