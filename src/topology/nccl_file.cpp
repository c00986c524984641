#include "topology/nccl_file.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "topology/bus_id.hpp"
#include "topology/nvml.hpp"
#include "topology/xml_file.hpp"

namespace ringlet::core {
namespace {

using Node = pugi::xml_node;

std::string_view text_of(Node node, const char* name) { return trim(node.attribute(name).value()); }

std::optional<std::uint32_t> parse_hex(std::string_view text) {
  if (text.starts_with("0x") || text.starts_with("0X")) text.remove_prefix(2);
  std::uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, 16);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

// Adds the file's tree to a machine. With `correcting`, it takes its devices from that machine.
class TopologyReader {
 public:
  TopologyReader(const XmlFile& file, Machine machine, bool correcting)
      : file_(file), machine_(std::move(machine)), correcting_(correcting) {}

  Machine read() {
    if (file_.root().child("cpu").empty()) file_.refuse("its <system> has no <cpu>");
    for (const Node cpu : file_.root().children("cpu")) add_cpu(cpu);
    if (devices_ == 0) {
      file_.refuse(correcting_ ? "it lists none of the machine's GPUs and NICs; is it another's?"
                               : "no <pci> in it has the class of a GPU or a NIC");
    }
    if (!correcting_) add_gpus(machine_, gpus_);
    return rebuild_tree(machine_);
  }

 private:
  [[noreturn]] void refuse(Node node, const char* name, const char* expected) const {
    file_.refuse(node, fmt::format("<{}> has {}={}, which must be {}", node.name(), name,
                                   quote(text_of(node, name)), expected));
  }

  int number(Node node, const char* name, int least, int most) const {
    if (text_of(node, name).empty()) return 0;
    const std::optional<std::int64_t> value = parse_integer(text_of(node, name));
    if (value && *value >= least && *value <= most) return static_cast<int>(*value);
    refuse(node, name, fmt::format("a whole number from {} to {}", least, most).c_str());
  }

  std::uint64_t address(Node node, const char* name) const {
    const std::uint64_t packed = pack_bus_id(std::string(text_of(node, name)));
    if (packed == 0) refuse(node, name, "a bus id such as 0000:3b:00.0");
    return packed;
  }

  Processors affinity(Node cpu) const {
    Processors processors;
    const std::vector<std::string> words = split_list(text_of(cpu, "affinity"));
    for (std::size_t index = 0; index < words.size(); ++index) {
      const std::optional<std::uint32_t> word = parse_hex(words[words.size() - 1 - index]);
      if (!word || index >= 512) refuse(cpu, "affinity", "a mask such as 0000ffff,ff000000");
      for (int bit = 0; bit < 32; ++bit) {
        if ((*word >> bit & 1) != 0) processors.push_back(static_cast<int>(index) * 32 + bit);
      }
    }
    return processors;
  }

  // As sysfs spells it: "8 GT/s", "32.0 GT/s PCIe" or "Unknown".
  double link_speed(Node pci) const {
    const std::string text = normalize(text_of(pci, "link_speed"));
    if (text.empty() || text.starts_with("unknown")) return 0;
    double rate = 0;
    const char* end = std::from_chars(text.data(), text.data() + text.size(), rate).ptr;
    if (!trim(end).starts_with("gt/s") || !std::isfinite(rate) || rate <= 0 || rate > 1024) {
      refuse(pci, "link_speed", "a rate such as \"16 GT/s\"");
    }
    const double payload = rate < 8 ? 0.8 : 128.0 / 130;
    return std::round(rate * payload * number(pci, "link_width", 0, 255) / 8 * 1e3) * 1e6;
  }

  std::optional<PartKind> kind_of(Node pci) const {
    if (!pci.child("pci").empty()) return PartKind::bridge;
    if (!pci.child("gpu").empty()) return PartKind::gpu;
    if (!pci.child("nic").empty()) return PartKind::nic;
    if (text_of(pci, "class").empty()) return std::nullopt;
    const std::optional<std::uint32_t> code = parse_hex(text_of(pci, "class"));
    if (!code) refuse(pci, "class", "a PCI class such as 0x030200");
    if (*code >> 16 == 0x03) return PartKind::gpu;
    if (*code >> 16 == 0x02 || *code >> 8 == 0x0c06) return PartKind::nic;
    return std::nullopt;
  }

  int add(Part part, int parent) {
    part.parent = parent;
    if (part.kind != PartKind::group && part.kind != PartKind::host_bridge) {
      part.processors = machine_.parts[parent].processors;
    }
    machine_.parts.push_back(std::move(part));
    return static_cast<int>(machine_.parts.size()) - 1;
  }

  void add_cpu(Node cpu) {
    if (text_of(cpu, "numaid").empty()) file_.refuse(cpu, "a <cpu> has no numaid");
    const int numa_id = std::max(0, number(cpu, "numaid", -1, 65535));  // -1: a kernel without NUMA
    const Processors processors = affinity(cpu);
    int parent = 0;
    if (!correcting_) {
      parent = add({.kind = PartKind::group, .processors = processors}, 0);
      add({.kind = PartKind::numa_node}, parent);
      Processors& all = machine_.parts[0].processors;
      std::set<int> merged(all.begin(), all.end());
      merged.insert(processors.begin(), processors.end());
      all.assign(merged.begin(), merged.end());
    }
    const int bridge =
        add({.kind = PartKind::host_bridge, .processors = processors, .numa_id = numa_id}, parent);
    for (const Node pci : cpu.children("pci")) add_pci(pci, bridge);
    if (correcting_) return;
    for (const Node nic : cpu.children("nic")) add_device({.kind = PartKind::nic}, nic, bridge);
  }

  void add_pci(Node pci, int parent) {
    const std::optional<PartKind> kind = kind_of(pci);
    Part part{.kind = kind.value_or(PartKind::bridge),
              .bus_id = format_bus_id(address(pci, "busid")),
              .link_speed = link_speed(pci)};
    if (!seen_.insert(part.bus_id).second) file_.refuse(pci, part.bus_id + " is listed twice");
    if (kind == PartKind::bridge) {
      const int bridge = add(std::move(part), parent);
      for (const Node child : pci.children("pci")) add_pci(child, bridge);
    } else if (correcting_) {
      move_device(part, parent);
    } else if (kind) {
      add_device(std::move(part), pci.child("nic"), parent);
      if (const Node gpu = pci.child("gpu"); !gpu.empty()) add_nvlinks(gpu, address(pci, "busid"));
    }
  }

  void add_device(Part device, Node nic, int parent) {
    for (const Node net : nic.children("net")) device.names.emplace_back(text_of(net, "name"));
    add(std::move(device), parent);
    ++devices_;
  }

  void move_device(const Part& listed, int parent) {
    for (Part& part : machine_.parts) {
      if (part.kind != PartKind::gpu && part.kind != PartKind::nic) continue;
      if (part.bus_id != listed.bus_id) continue;
      part.parent = parent;
      const Processors& near = machine_.parts[parent].processors;
      if (!near.empty()) part.processors = near;
      if (listed.link_speed != 0) part.link_speed = listed.link_speed;
      ++devices_;
    }
  }

  // The file counts links, whose speed follows from the GPU's generation.
  void add_nvlinks(Node gpu, std::uint64_t own_address) {
    const int generation = number(gpu, "sm", 0, 9999);
    const double speed = generation >= 100 ? 50e9 : generation / 10 == 6 ? 20e9 : 25e9;
    std::vector<NvLink>& links = gpus_.emplace_back(NvmlGpu{.address = own_address}).links;
    for (const Node link : gpu.children("nvlink")) {
      const std::uint32_t far_class = parse_hex(text_of(link, "tclass")).value_or(0);
      const bool to_switch = far_class == 0x068000;
      if (!to_switch && far_class >> 16 != 0x03) continue;
      // A hidden switch's bus id is not a valid one.
      const std::uint64_t end =
          to_switch ? pack_bus_id(std::string(text_of(link, "target"))) : address(link, "target");
      links.insert(links.end(), number(link, "count", 0, 255),
                   {to_switch ? PartKind::gpu_switch : PartKind::gpu, end, speed});
    }
  }

  const XmlFile& file_;
  Machine machine_;
  bool correcting_;
  int devices_ = 0;
  std::set<std::string> seen_;
  std::vector<NvmlGpu> gpus_;
};

}  // namespace

Machine convert_nccl_file(const XmlFile& file) {
  return TopologyReader(file, {.parts = {Part()}}, false).read();
}

Machine correct_machine(const Machine& machine, const std::string& path) {
  const XmlFile file(path);
  if (file.root().name() != std::string_view("system")) {
    file.refuse("its root element is not NCCL's <system>");
  }
  return TopologyReader(file, machine.parts.empty() ? Machine{.parts = {Part()}} : machine, true)
      .read();
}

}  // namespace ringlet::core
