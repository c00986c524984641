#include "transports/verbs/ports.hpp"

#include <endian.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "transports/verbs/queue_pair.hpp"

namespace ringlet::core::verbs {
namespace {

// A request has 8 bits for the index.
constexpr int most_gids = 256;
constexpr int most_reads = 8;

std::vector<Gid> read_gids(const Port& port, const ibv_port_attr& attributes, int on_roce) {
  // InfiniBand's other entries are aliases of the first. An index that is set for a cluster's RoCE
  // ports must not keep these from working.
  const bool is_roce = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
  const int wanted = is_roce ? on_roce : -1;
  const int count = is_roce ? std::min(attributes.gid_tbl_len, most_gids) : 1;
  std::vector<Gid> gids;
  for (int index = 0; index < count; ++index) {
    ibv_gid_entry entry{};
    if (wanted >= 0 && index != wanted) continue;
    if (ibv_query_gid_ex(port.nic->context(), port.number, index, &entry, 0) != 0) continue;
    Gid& gid = gids.emplace_back();
    std::ranges::copy(entry.gid.raw, gid.bytes.begin());
    gid.index = index;
    gid.kind = entry.gid_type == IBV_GID_TYPE_ROCE_V2   ? GidKind::roce_v2
               : entry.gid_type == IBV_GID_TYPE_ROCE_V1 ? GidKind::roce_v1
                                                        : GidKind::infiniband;
  }
  if (gids.empty() && wanted >= 0) refuse("RINGLET_IB_GID_INDEX is {}, which it lacks", wanted);
  if (gids.empty()) fail(RINGLET_ERROR_SYSTEM, "it has no GID");
  return gids;
}

// The top bit of a key only says whether the port is a full member.
std::uint16_t find_partition(const Port& port, const ibv_port_attr& attributes,
                             const RdmaSettings& settings) {
  for (int index = 0; index < attributes.pkey_tbl_len; ++index) {
    __be16 key = 0;
    const bool matches = settings.partition_key == 0
                             ? index == settings.partition_index
                             : ibv_query_pkey(port.nic->context(), port.number, index, &key) == 0 &&
                                   ((be16toh(key) ^ settings.partition_key) & 0x7fff) == 0;
    if (matches) return static_cast<std::uint16_t>(index);
  }
  if (settings.partition_key != 0)
    refuse("RINGLET_IB_PKEY_VALUE is {:#06x}, which it lacks", settings.partition_key);
  if (settings.partition_index != 0)
    refuse("RINGLET_IB_PKEY is {}, which it lacks", settings.partition_index);
  return 0;
}

void examine(Port& port, const RdmaSettings& settings) {
  ibv_port_attr attributes{};
  check(ibv_query_port(port.nic->context(), port.number, &attributes), "query the port");
  if (attributes.state != IBV_PORT_ACTIVE)
    fail(RINGLET_ERROR_SYSTEM, "it is {}", ibv_port_state_str(attributes.state));
  port.terms.lid = attributes.lid;
  port.terms.mtu = attributes.active_mtu;
  port.terms.needs_grh = (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0 ? 1 : 0;
  port.gids = read_gids(port, attributes, settings.gid_index);
  port.partition_index = find_partition(port, attributes, settings);
}

struct Search {
  const RdmaSettings& settings;
  PortFilter filter{settings.ports};
  std::vector<Port> ports;
  std::vector<std::string> reasons;
  std::vector<std::string> down;
  ringlet_result_t code = RINGLET_ERROR_SYSTEM;

  template <typename Action>
  void attempt(const std::string& name, Action action) {
    try {
      action();
    } catch (const Error& error) {
      reasons.push_back(fmt::format("{}: {}", name, error.what()));
      if (error.code() != RINGLET_ERROR_SYSTEM) code = error.code();
    }
  }

  void add_ports(const std::shared_ptr<Nic>& nic) {
    ibv_device_attr attributes{};
    check(ibv_query_device(nic->context(), &attributes), "query the device");
    for (int number = 1; number <= attributes.phys_port_cnt; ++number) {
      Port port{.nic = nic,
                .number = static_cast<std::uint8_t>(number),
                .place = filter.place_of(nic->name, number)};
      port.terms.reads = std::clamp(
          std::min(attributes.max_qp_rd_atom, attributes.max_qp_init_rd_atom), 1, most_reads);
      attempt(port.name(), [&] {
        if (!filter.takes(nic->name, number))
          refuse("RINGLET_IB_HCA is {}, which leaves it out", quote(settings.ports));
        if (!nic->is_up(number)) down.push_back(port.name());
        examine(port, settings);
        const QueuePair trial(port, {});
        ports.push_back(port);
      });
    }
  }
};

}  // namespace

std::vector<Port> find_ports(const RdmaSettings& settings, ModuleServices& services,
                             OpenNics& nics) {
  Search search{settings};
  int count = 0;
  const std::unique_ptr<ibv_device*[], decltype(&ibv_free_device_list)> devices(
      ibv_get_device_list(&count), ibv_free_device_list);
  if (!devices) fail_system("list the RDMA devices");
  if (count == 0) {
    fail(RINGLET_ERROR_SYSTEM,
         "libibverbs finds no device (install its providers; give a container /dev/infiniband)");
  }
  for (ibv_device* device : std::span(devices.get(), count)) {
    search.attempt(device->name, [&] {
      if (device->transport_type != IBV_TRANSPORT_IB)
        fail(RINGLET_ERROR_SYSTEM, "it is neither InfiniBand nor RoCE");
      std::shared_ptr<Nic>& nic = nics[device->name];
      if (!nic) nic = std::make_shared<Nic>(device, services);
      search.add_ports(nic);
    });
  }
  if (!search.down.empty()) {
    services.log(
        RINGLET_LOG_WARNING,
        fmt::format("RDMA does without {} on host {}, which {} down; RINGLET_IB_HCA can "
                    "leave out a port that has no cable",
                    join(search.down, ", "), host_name(), search.down.size() == 1 ? "is" : "are"));
  }
  std::vector<Port>& ports = search.ports;
  if (ports.empty()) throw Error(search.code, join(search.reasons, "; "));
  // Where a host has both, its RoCE ports serve storage, and the two cannot reach each other.
  const auto is_roce = [](const Port& port) { return port.gids[0].kind != GidKind::infiniband; };
  if (settings.ports.empty() && !std::ranges::all_of(ports, is_roce)) std::erase_if(ports, is_roce);
  // By name, since the list's own order differs between equal hosts.
  std::ranges::sort(ports, {}, [](const Port& port) {
    return std::tuple(port.nic->name.size(), port.nic->name, port.number);
  });
  return std::move(ports);
}

std::optional<Port> as_it_is_now(Port port, const RdmaSettings& settings) {
  if (!port.nic->is_up(port.number)) return std::nullopt;
  try {
    if (port.nic->has_changed()) examine(port, settings);
  } catch (const Error&) {
    return std::nullopt;
  }
  return port;
}

}  // namespace ringlet::core::verbs
