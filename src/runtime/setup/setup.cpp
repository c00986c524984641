#include "runtime/setup/setup.hpp"

#include "base/text.hpp"
#include "control/launcher.hpp"
#include "control/rendezvous.hpp"
#include "control/split.hpp"
#include "net/interfaces.hpp"
#include "runtime/internal_calls.hpp"

namespace ringlet::core {
namespace {

SharedCommunicator meet(const Configuration& configuration, const Meeting& meeting, int rank,
                        int size, Deadline deadline) {
  Presence presence = Presence::listening(configuration.settings);
  Roster roster = join_rendezvous(meeting, rank, size, presence.info, deadline);
  return std::make_shared<Communicator>(configuration, std::move(roster), std::move(presence),
                                        deadline);
}

ringlet_id_t open_root(const Settings& settings, std::optional<RendezvousRoot>& root,
                       bool is_rank_0) {
  Meeting meeting;
  meeting.root.addresses = local_addresses(settings);
  meeting.secret = Secret::random();
  Descriptor listener = listen_tcp(meeting.root.addresses, 0);
  meeting.root.port = port_of(listener);
  root.emplace(std::move(listener), meeting.secret, is_rank_0);
  return make_id(meeting);
}

Descriptor listen_as_root(const Launcher& launcher) {
  const Endpoint& root = launcher.meeting.root;
  try {
    if (!launcher.meeting.local_name.empty()) return listen_local(launcher.meeting.local_name);
    return listen_tcp(launcher.loopback ? std::vector{root.addresses[0]} : std::vector<Address>{},
                      root.port);
  } catch (const Error& error) {
    fail(error.code(), "rank 0 {}; choose another port with RINGLET_ROOT=host:port", error.what());
  }
}

SharedCommunicator set_up_as_launched(Configuration configuration, const Launcher& launcher) {
  Settings& settings = configuration.settings;
  if (launcher.size == 1) return set_up_alone(configuration);
  // A job that names loopback has no reason to be reachable from outside.
  if (launcher.loopback && settings.interfaces.empty()) settings.interfaces = "=lo";
  std::optional<RendezvousRoot> root;
  if (launcher.rank == 0) root.emplace(listen_as_root(launcher), launcher.meeting.secret);
  return meet(configuration, launcher.meeting, launcher.rank, launcher.size,
              after(settings.timeout));
}

}  // namespace

ringlet_id_t create_id(const Settings& settings) {
  std::optional<RendezvousRoot> root;
  const ringlet_id_t id = open_root(settings, root, false);
  root->detach();
  return id;
}

SharedCommunicator set_up_alone(const Configuration& configuration) {
  Presence presence = Presence::alone(configuration.settings);
  Roster roster{0, {presence.info}, {}};
  return std::make_shared<Communicator>(configuration, std::move(roster), std::move(presence),
                                        never);
}

SharedCommunicator set_up_from_id(const Configuration& configuration, const ringlet_id_t& id,
                                  int rank, int size) {
  check_size(size, "size");
  check_rank(rank, size, "rank");
  return meet(configuration, read_id(id), rank, size, after(configuration.settings.timeout));
}

SharedCommunicator set_up_from_environment(const Configuration& configuration) {
  return set_up_as_launched(configuration, read_launcher(configuration.settings));
}

SharedCommunicator set_up_at(const Configuration& configuration, std::string_view root, int rank,
                             int size) {
  check_size(size, "size");
  check_rank(rank, size, "rank");
  return set_up_as_launched(configuration, launcher_at(parse_host_and_port(root, "root"), rank,
                                                       size, configuration.settings));
}

SharedCommunicator set_up_from_store(const Configuration& configuration,
                                     const ringlet_store_t& store, int rank, int size) {
  check_size(size, "size");
  check_rank(rank, size, "rank");
  if (size == 1) return set_up_alone(configuration);
  const double timeout = configuration.settings.timeout;
  const Deadline deadline = after(timeout);
  const std::string key = fmt::format("ringlet/{}/id", configuration.name);
  std::optional<RendezvousRoot> root;
  ringlet_id_t id{};
  if (rank == 0) {
    id = open_root(configuration.settings, root, true);
    if (const int code = store.set(store.context, key.c_str(), &id, sizeof id)) {
      fail(RINGLET_ERROR_SYSTEM, "the store failed with code {} to set {}", code, quote(key));
    }
  } else if (const int code = store.get(store.context, key.c_str(), &id, sizeof id, timeout)) {
    if (seconds_until(deadline) < timeout / 100) {
      fail(RINGLET_ERROR_TIMEOUT, "set-up failed: rank 0 did not put {} in the store within {:g} s",
           quote(key), timeout);
    }
    fail(RINGLET_ERROR_SYSTEM, "the store failed with code {} to get {}", code, quote(key));
  }
  return meet(configuration, read_id(id), rank, size, deadline);
}

SharedCommunicator shrink(Communicator& parent, const Configuration& configuration,
                          const std::vector<int>& excluded) {
  const Deadline deadline = after(configuration.settings.timeout);
  Presence presence = Presence::listening(configuration.settings);
  presence.info.placement.host = parent.layout.host_of[parent.rank];
  Roster roster = parent.control().shrink(excluded, presence.info, deadline);
  return std::make_shared<Communicator>(configuration, std::move(roster), std::move(presence),
                                        deadline);
}

SharedCommunicator grow(Communicator& parent, const Configuration& configuration,
                        const ringlet_id_t& id, int size) {
  const std::string own = parent.rank == 0 ? Writer().put(id).bytes() : "";
  const std::vector<std::string> ids =
      share(parent, own, "ringlet_comm_grow", configuration.settings.timeout);
  return set_up_from_id(configuration, Reader(ids[0]).get<ringlet_id_t>(), parent.rank, size);
}

SharedCommunicator split(Communicator& parent, const Configuration& configuration, int color,
                         int key) {
  const Settings& settings = configuration.settings;
  const bool alone = color == RINGLET_NO_COLOR || parent.size == 1;
  Presence presence = alone ? Presence::alone(settings) : Presence::listening(settings);
  presence.info.placement.host = parent.layout.host_of[parent.rank];
  const std::vector<std::string> entries =
      share(parent, split_entry(color, key, presence.info), "ringlet_comm_split", settings.timeout);
  if (color == RINGLET_NO_COLOR) return nullptr;
  Roster roster = roster_of_color(parent.roster, entries, color);
  return std::make_shared<Communicator>(configuration, std::move(roster), std::move(presence),
                                        after(settings.timeout));
}

}  // namespace ringlet::core
