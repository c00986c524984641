#include "transports/verbs/ports.hpp"

#include <sched.h>

#include <algorithm>
#include <fstream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "transports/verbs/queue_pair.hpp"

namespace ringlet::core::verbs {
namespace {

// A request has 8 bits for the index.
constexpr int most_gids = 256;

bool is_near(const ibv_device& device) {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<int> processors;
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &allowed)) processors.push_back(processor);
  }
  std::string list;
  std::ifstream(std::string(device.ibdev_path) + "/device/local_cpulist") >> list;
  return lists_any(list, processors);
}

std::vector<Gid> read_gids(const Port& port, const ibv_port_attr& attributes, int wanted) {
  // InfiniBand's other entries are aliases of the first.
  const int count = attributes.link_layer == IBV_LINK_LAYER_ETHERNET || wanted >= 0
                        ? std::min(attributes.gid_tbl_len, most_gids)
                        : 1;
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

void examine(Port& port, const Settings& settings) {
  ibv_port_attr attributes{};
  check(ibv_query_port(port.nic->context(), port.number, &attributes), "query the port");
  if (attributes.state != IBV_PORT_ACTIVE)
    fail(RINGLET_ERROR_SYSTEM, "it is {}", ibv_port_state_str(attributes.state));
  port.terms = {attributes.lid, attributes.active_mtu};
  port.gids = read_gids(port, attributes, settings.ib_gid_index);
  const QueuePair trial(port);
}

struct Search {
  const Settings& settings;
  PortFilter filter{settings.ib_ports};
  std::vector<Port> ports;
  std::vector<std::string> reasons;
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

  void add_ports(const std::shared_ptr<Nic>& nic, bool near) {
    ibv_device_attr attributes{};
    check(ibv_query_device(nic->context(), &attributes), "query the device");
    for (int number = 1; number <= attributes.phys_port_cnt; ++number) {
      Port port{.nic = nic, .number = static_cast<std::uint8_t>(number), .near = near};
      attempt(port.name(), [&] {
        if (!filter.takes(nic->name, number))
          refuse("RINGLET_IB_HCA is {}, which leaves it out", quote(settings.ib_ports));
        examine(port, settings);
        ports.push_back(port);
      });
    }
  }
};

}  // namespace

std::vector<Port> find_ports(const Settings& settings, ModuleServices& services, OpenNics& nics) {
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
      search.add_ports(nic, is_near(*device));
    });
  }
  std::vector<Port>& ports = search.ports;
  if (ports.empty()) throw Error(search.code, join(search.reasons, "; "));
  // Where a host has both, its RoCE ports serve storage, and the two cannot reach each other.
  const auto is_roce = [](const Port& port) { return port.gids[0].kind != GidKind::infiniband; };
  if (settings.ib_ports.empty() && !std::ranges::all_of(ports, is_roce))
    std::erase_if(ports, is_roce);
  // By name, since the list's own order differs between equal hosts.
  std::ranges::sort(ports, {}, [](const Port& port) {
    return std::tuple(!port.near, port.nic->name.size(), port.nic->name, port.number);
  });
  return std::move(ports);
}

}  // namespace ringlet::core::verbs
