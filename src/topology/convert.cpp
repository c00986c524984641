#include "topology/convert.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstring>
#include <map>
#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"

namespace ringlet::core {
namespace {

using Positions = std::map<hwloc_obj_t, int>;

std::vector<hwloc_obj_t> children_of(hwloc_obj_t object) {
  std::vector<hwloc_obj_t> children;
  for (hwloc_obj_t child :
       {object->memory_first_child, object->first_child, object->io_first_child}) {
    for (; child != nullptr; child = child->next_sibling) children.push_back(child);
  }
  return children;
}

// hwloc stores any number that a file gives it, which must not be read as the enumeration.
template <typename Enumeration>
unsigned number_in(const Enumeration& field) {
  static_assert(sizeof field == sizeof(unsigned));
  unsigned number = 0;
  std::memcpy(&number, &field, sizeof number);
  return number;
}

std::optional<PartKind> kind_of_interface(hwloc_obj_t object) {
  if (object->type != HWLOC_OBJ_OS_DEVICE) return std::nullopt;
  const unsigned type = number_in(object->attr->osdev.type);
  if (type == HWLOC_OBJ_OSDEV_NETWORK || type == HWLOC_OBJ_OSDEV_OPENFABRICS) return PartKind::nic;
  if (type == HWLOC_OBJ_OSDEV_COPROC) return PartKind::gpu;
  return std::nullopt;
}

// By PCI class where possible, because a device without a driver has no interface.
std::optional<PartKind> kind_of_device(hwloc_obj_t object) {
  constexpr int nvidia = 0x10de;
  constexpr int vga = 0x0300;
  const int pci_class = object->attr->pcidev.class_id;
  const bool by_nvidia = object->attr->pcidev.vendor_id == nvidia;
  if (pci_class >> 8 == 0x02 || pci_class == 0x0c06) return PartKind::nic;
  // Most VGA devices in servers are the management controller's console.
  if (pci_class >> 8 == 0x03 && (pci_class != vga || by_nvidia)) return PartKind::gpu;
  if (pci_class == 0x0680 && by_nvidia) return PartKind::gpu_switch;
  if (object->subtype != nullptr && object->subtype == std::string_view("NVSwitch")) {
    return PartKind::gpu_switch;
  }
  for (hwloc_obj_t child : children_of(object)) {
    if (const std::optional<PartKind> kind = kind_of_interface(child)) return kind;
  }
  return std::nullopt;
}

bool leads_to_device(hwloc_obj_t object) {
  if (object->type == HWLOC_OBJ_PCI_DEVICE) return kind_of_device(object).has_value();
  for (hwloc_obj_t child : children_of(object)) {
    if (leads_to_device(child)) return true;
  }
  return false;
}

bool is_shared(hwloc_topology_t topology, hwloc_obj_t cache) {
  const bool has_cores = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE) > 0;
  const hwloc_obj_type_t unit = has_cores ? HWLOC_OBJ_CORE : HWLOC_OBJ_PU;
  return hwloc_get_nbobjs_inside_cpuset_by_type(topology, cache->cpuset, unit) > 1;
}

std::optional<PartKind> kind_of(hwloc_topology_t topology, hwloc_obj_t object) {
  switch (object->type) {
    case HWLOC_OBJ_MACHINE:
      return PartKind::machine;
    case HWLOC_OBJ_PACKAGE:
      return PartKind::package;
    case HWLOC_OBJ_DIE:
    case HWLOC_OBJ_GROUP:
      return PartKind::group;
    case HWLOC_OBJ_NUMANODE:
      return PartKind::numa_node;
    case HWLOC_OBJ_CORE:
      return PartKind::core;
    case HWLOC_OBJ_PU:  // some virtual machines report no cores
      if (hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, object) != nullptr) break;
      return PartKind::core;
    case HWLOC_OBJ_BRIDGE:
      if (!leads_to_device(object)) break;
      return number_in(object->attr->bridge.upstream_type) == HWLOC_OBJ_BRIDGE_HOST
                 ? PartKind::host_bridge
                 : PartKind::bridge;
    case HWLOC_OBJ_PCI_DEVICE:
      return kind_of_device(object);
    case HWLOC_OBJ_OS_DEVICE:  // a part of its own only where it is on no PCI device
      if (hwloc_obj_type_is_io(object->parent->type) != 0) break;
      return kind_of_interface(object);
    default:
      if (hwloc_obj_type_is_dcache(object->type) == 0 || !is_shared(topology, object)) break;
      return PartKind::cache;
  }
  return std::nullopt;
}

Processors processors_of(hwloc_topology_t topology, hwloc_obj_t object) {
  const hwloc_const_cpuset_t set = hwloc_get_non_io_ancestor_obj(topology, object)->cpuset;
  Processors processors;
  const int last = hwloc_bitmap_last(set);  // -1 for an endless set, which only a file can hold
  for (int bit = hwloc_bitmap_first(set); bit >= 0 && bit <= last;
       bit = hwloc_bitmap_next(set, bit)) {
    processors.push_back(bit);
  }
  return processors;
}

std::string model_of(hwloc_obj_t object) {
  for (const char* key : {"DMIProductName", "CPUModel", "GPUModel", "PCIDevice"}) {
    const char* value = hwloc_obj_get_info_by_name(object, key);
    if (value != nullptr) return std::string(trim(value));
  }
  return "";
}

void describe_pci(const hwloc_obj_attr_u::hwloc_pcidev_attr_s& pci, Part& part) {
  part.bus_id = fmt::format("{:04x}:{:02x}:{:02x}.{:x}", pci.domain, pci.bus, pci.dev, pci.func);
  if (std::isfinite(pci.linkspeed) && pci.linkspeed > 0) {
    part.link_speed = std::round(pci.linkspeed * 1e3) * 1e6;
  }
}

Part describe(hwloc_topology_t topology, hwloc_obj_t object, PartKind kind) {
  Part part{.kind = kind, .processors = processors_of(topology, object), .model = model_of(object)};
  if (kind == PartKind::numa_node) part.bytes = object->attr->numanode.local_memory;
  if (kind == PartKind::bridge) describe_pci(object->attr->bridge.upstream.pci, part);
  if (kind == PartKind::cache) {
    part.bytes = object->attr->cache.size;
    part.level = static_cast<int>(object->attr->cache.depth);
  }
  if (object->type == HWLOC_OBJ_OS_DEVICE && object->name != nullptr) part.names = {object->name};
  if (object->type == HWLOC_OBJ_PCI_DEVICE) {
    describe_pci(object->attr->pcidev, part);
    for (hwloc_obj_t child : children_of(object)) {
      if (child->name != nullptr) part.names.emplace_back(child->name);
      if (std::string model = model_of(child); !model.empty()) part.model = std::move(model);
    }
  }
  return part;
}

void add_parts(hwloc_topology_t topology, hwloc_obj_t object, int parent, Machine& machine,
               Positions& positions) {
  int position = parent;
  if (const std::optional<PartKind> kind = kind_of(topology, object)) {
    position = static_cast<int>(machine.parts.size());
    machine.parts.push_back(describe(topology, object, *kind));
    machine.parts.back().parent = parent;
  }
  positions[object] = position;
  for (hwloc_obj_t child : children_of(object)) {
    add_parts(topology, child, position, machine, positions);
  }
}

void add_gpu_links(hwloc_topology_t topology, Machine& machine, Positions& positions) {
  unsigned found = 1;
  hwloc_distances_s* matrix = nullptr;
  if (hwloc_distances_get_by_name(topology, "NVLinkBandwidth", &found, &matrix, 0) != 0) return;
  if (found == 0) return;
  for (unsigned row = 0; row < matrix->nbobjs; ++row) {
    for (unsigned column = row + 1; column < matrix->nbobjs; ++column) {
      const auto megabytes = static_cast<double>(matrix->values[row * matrix->nbobjs + column]);
      if (megabytes == 0) continue;
      machine.gpu_links.push_back(
          {positions[matrix->objs[row]], positions[matrix->objs[column]], megabytes * 1e6});
    }
  }
  hwloc_distances_release(topology, matrix);
}

}  // namespace

Topology new_topology(hwloc_type_filter_e devices) {
  hwloc_topology_t handle = nullptr;
  if (hwloc_topology_init(&handle) != 0) fail_system("start hwloc");
  Topology topology(handle, hwloc_topology_destroy);
  // With the disallowed processors, ranks in different control groups number the parts alike.
  hwloc_topology_set_flags(handle, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_io_types_filter(handle, devices);
  return topology;
}

Machine convert_topology(hwloc_topology_t topology) {
  Machine machine;
  Positions positions;
  add_parts(topology, hwloc_get_root_obj(topology), -1, machine, positions);
  add_gpu_links(topology, machine, positions);
  return rebuild_tree(machine);
}

}  // namespace ringlet::core
