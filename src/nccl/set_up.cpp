// The entry points that make communicators.
#include "cuda.hpp"
#include "group.hpp"

namespace ringlet::nccl {
namespace {

// An id that holds NCCL_COMM_ID's address after this mark, in place of a root that listens already.
constexpr std::string_view address_mark = "at: ";

Id make_id(const Settings& settings) {
  Id id;
  check(ringlet_id_create(settings.config(), &id));
  return id;
}

std::string address_for(const Id& id) {
  const std::string_view text(id.bytes, strnlen(id.bytes, sizeof id.bytes));
  if (text.starts_with(address_mark)) return std::string(text.substr(address_mark.size()));
  return text.empty() ? variable("NCCL_COMM_ID") : "";
}

// `make` is given a configuration, and a place for the Ringlet communicator.
template <typename Make>
Task making(Comm** result, Settings settings, int device, const SharedComm& parent, Make make) {
  const SharedComm comm = Comm::make(std::move(settings), device);
  const auto work = [comm, make] {
    ringlet_comm_t made = nullptr;
    make(comm->settings.config(), &made);
    comm->adopt(made);
  };
  return {work, parent, comm, result};
}

void check_rank(int rank, int size) {
  if (size < 1 || size > RINGLET_MAX_RANKS) {
    fail(Result::invalid_argument, "the number of ranks is {}, but must be from 1 to {}", size,
         RINGLET_MAX_RANKS);
  }
  if (rank < 0 || rank >= size)
    fail(Result::invalid_argument, "rank is {}, but must be from 0 to {}", rank, size - 1);
}

Task joining(Comm** result, int size, const Id& id, int rank, const Config* config, int device) {
  required(result, "the place for the communicator") = nullptr;
  check_rank(rank, size);
  const std::string address = address_for(id);
  return making(result, Settings(config), device, nullptr,
                [=](const ringlet_config_t* translated, ringlet_comm_t* made) {
                  check(address.empty()
                            ? ringlet_comm_init(&id, rank, size, translated, made)
                            : ringlet_comm_init_at(address.c_str(), rank, size, translated, made));
                });
}

// As `making`, and `make` is first given the parent's Ringlet communicator.
template <typename Make>
Task deriving(Comm** result, const SharedComm& parent, const Config* config, Make make) {
  return making(result, config != nullptr ? Settings(config) : parent->settings, parent->device,
                parent, [=](const ringlet_config_t* translated, ringlet_comm_t* made) {
                  make(parent, translated, made);
                });
}

using Handle = std::shared_ptr<ringlet_comm>;

// One that can carry calls. A revoked communicator may have failed, so its ranks first make
// another.
Handle working(const SharedComm& comm) {
  if (comm->state != Comm::State::revoked) return {comm, comm->require_handle()};
  ringlet_comm_t fresh = nullptr;
  check(ringlet_comm_shrink(comm->require_handle(), nullptr, 0, nullptr, &fresh));
  return {fresh, ringlet_comm_destroy};
}

}  // namespace

NCCL_EXPORT Result ncclGetVersion(int* result) {
  return boundary(__func__, [&] { required(result, "version") = version; });
}
NCCL_TWIN(ncclGetVersion);

NCCL_EXPORT Result ncclGetUniqueId(Id* id) {
  return boundary(__func__, [&] {
    const std::string address = variable("NCCL_COMM_ID");
    required(id, "uniqueId") = address.empty() ? make_id(Settings(nullptr)) : Id{};
    // An address too long for the id leaves it empty, and each rank then reads its own variable.
    if (!address.empty() && address_mark.size() + address.size() < sizeof id->bytes)
      (std::string(address_mark) + address).copy(id->bytes, sizeof id->bytes);
  });
}
NCCL_TWIN(ncclGetUniqueId);

NCCL_EXPORT Result ncclCommInitRankConfig(Comm** comm, int size, Id id, int rank,
                                          const Config* config) {
  return groupable(__func__, [&] {
    return submit(joining(comm, size, id, rank, config, cuda::current_device()));
  });
}
NCCL_TWIN(ncclCommInitRankConfig);

NCCL_EXPORT Result ncclCommInitRank(Comm** comm, int size, Id id, int rank) {
  return groupable(__func__, [&] {
    return submit(joining(comm, size, id, rank, nullptr, cuda::current_device()));
  });
}
NCCL_TWIN(ncclCommInitRank);

// All ranks meet at the first id. Rank r uses up id r by itself, so that its root stops listening.
NCCL_EXPORT Result ncclCommInitRankScalable(Comm** comm, int size, int rank, int id_count,
                                            const Id* ids, const Config* config) {
  return groupable(__func__, [&] {
    if (id_count < 1 || id_count > size)
      fail(Result::invalid_argument, "nId is {}, but must be from 1 to {}", id_count, size);
    Task task = joining(comm, size, required(ids, "commIds"), rank, config, cuda::current_device());
    if (rank > 0 && rank < id_count && std::memcmp(ids, ids + rank, sizeof *ids) != 0) {
      task.work = [join = task.work, spare = ids[rank], settings = task.made->settings] {
        ringlet_comm_t alone = nullptr;
        ringlet_comm_init(&spare, 0, 1, settings.config(), &alone);
        ringlet_comm_destroy(alone);
        join();
      };
    }
    return submit(std::move(task));
  });
}
NCCL_TWIN(ncclCommInitRankScalable);

NCCL_EXPORT Result ncclCommInitAll(Comm** comms, int size, const int* devices) {
  return groupable(__func__, [&] {
    required(comms, "comm");
    check_rank(0, size);
    if (devices != nullptr && *std::min_element(devices, devices + size) < 0)
      fail(Result::invalid_argument, "devlist holds a negative number");
    const Id id = make_id(Settings(nullptr));
    std::vector<Task> tasks;
    tasks.reserve(size);
    for (int rank = 0; rank < size; ++rank) {
      tasks.push_back(joining(comms + rank, size, id, rank, nullptr,
                              devices != nullptr ? devices[rank] : rank));
    }
    return submit(std::move(tasks));
  });
}
NCCL_TWIN(ncclCommInitAll);

NCCL_EXPORT Result ncclCommSplit(Comm* comm, int color, int key, Comm** child,
                                 const Config* config) {
  return groupable(__func__, [&] {
    const SharedComm parent = hold(comm);
    required(child, "newcomm") = nullptr;
    if (color < no_color)
      fail(Result::invalid_argument, "color is {}, but must be 0 or more, or -1 for none", color);
    const auto split = [=](const SharedComm& from, const ringlet_config_t* translated,
                           ringlet_comm_t* made) {
      check(ringlet_comm_split(working(from).get(), color, key, translated, made));
    };
    if (color != no_color) return submit(deriving(child, parent, config, split));
    const auto take_part = [=] {
      ringlet_comm_t none = nullptr;
      split(parent, nullptr, &none);
    };
    return submit(Task{take_part, parent});
  });
}
NCCL_TWIN(ncclCommSplit);

NCCL_EXPORT Result ncclCommShrink(Comm* comm, const int* excluded, int count, Comm** smaller,
                                  const Config* config, int flags) {
  return groupable(__func__, [&] {
    const SharedComm parent = hold(comm);
    required(smaller, "newcomm") = nullptr;
    required(excluded, "excludeRanksList");
    if (count < 1) fail(Result::invalid_argument, "excludeRanksCount is {}, not 1 or more", count);
    if ((flags & shrink_abort) != 0) parent->interrupt("it is shrinking its communicator");
    const std::vector<int> ranks(excluded, excluded + count);
    return submit(deriving(
        smaller, parent, config,
        [=](const SharedComm& from, const ringlet_config_t* translated, ringlet_comm_t* made) {
          check(ringlet_comm_shrink(from->require_handle(), ranks.data(), count, translated, made));
        }));
  });
}
NCCL_TWIN(ncclCommShrink);

NCCL_EXPORT Result ncclCommGetUniqueId(Comm* comm, Id* id) {
  return boundary(__func__, [&] { required(id, "uniqueId") = make_id(hold(comm)->settings); });
}
NCCL_TWIN(ncclCommGetUniqueId);

NCCL_EXPORT Result ncclCommGrow(Comm* comm, int size, const Id* id, int rank, Comm** larger,
                                const Config* config) {
  return groupable(__func__, [&] {
    if (comm == nullptr) {
      return submit(
          joining(larger, size, required(id, "uniqueId"), rank, config, cuda::current_device()));
    }
    required(larger, "newcomm") = nullptr;
    if (rank != -1) fail(Result::invalid_argument, "rank is {}, but a member passes -1", rank);
    const Id own = id != nullptr ? *id : Id{};
    return submit(deriving(
        larger, hold(comm), config,
        [=](const SharedComm& from, const ringlet_config_t* translated, ringlet_comm_t* made) {
          const Handle parent = working(from);
          Id found;  // any member may be the one that has it
          ringlet_options_t options = RINGLET_OPTIONS_INIT;
          options.label = "ncclCommGrow";
          check(ringlet_all_reduce(parent.get(), &own, &found, sizeof own, RINGLET_UINT8,
                                   RINGLET_BIT_OR, &options, nullptr));
          if (found.bytes[0] == 0) fail(Result::invalid_argument, "no member passed a uniqueId");
          check(ringlet_comm_grow(parent.get(), &found, size, translated, made));
        }));
  });
}
NCCL_TWIN(ncclCommGrow);

}  // namespace ringlet::nccl
