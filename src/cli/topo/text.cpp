#include "base/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "cli/console.hpp"
#include "cli/topo/topo.hpp"

namespace ringlet::cli {
namespace {

using core::Machine;
using core::Part;
using core::PartKind;

// "core 3" or "cores 0, 2-5".
std::string listed(const std::string& noun, std::vector<int> numbers) {
  std::sort(numbers.begin(), numbers.end());
  return noun + (numbers.size() == 1 ? " " : "s ") + core::format_runs(numbers);
}

std::string speed(double bytes_per_second) {
  return fmt::format("{:.4g} GB/s", bytes_per_second / 1e9);
}

std::string title_of(const Part& part) {
  constexpr const char* titles[] = {
      "machine",          "package",     "group", "NUMA node",  "cache", "core",
      "PCIe host bridge", "PCIe bridge", "GPU",   "GPU switch", "NIC"};
  const char* title = titles[static_cast<int>(part.kind)];
  if (part.kind == PartKind::cache) return fmt::format("L{} cache {}", part.level, part.index);
  if (part.kind == PartKind::machine || part.kind == PartKind::bridge) return title;
  return fmt::format("{} {}", title, part.index);
}

std::string line_of(const Part& part) {
  std::vector<std::string> facts;
  if (!part.bus_id.empty()) facts.push_back(part.bus_id);
  if (!part.model.empty() && part.kind != PartKind::bridge) facts.push_back(part.model);
  if (!part.names.empty()) facts.push_back(core::join(part.names, " "));
  if (part.bytes != 0) facts.push_back(core::format_bytes(part.bytes));
  if (part.link_speed != 0) facts.push_back(speed(part.link_speed));
  return title_of(part) + (facts.empty() ? "" : ": ") + printable(core::join(facts, ", "));
}

// Sibling cores share a line, which keeps a large machine on a screen.
void append_tree(const Machine& machine, const Part& part, const std::string& indent,
                 std::string& text) {
  text += indent + line_of(part) + "\n";
  std::vector<int> cores;
  std::vector<int> processors;
  const auto append_cores = [&] {
    if (cores.empty()) return;
    text +=
        fmt::format("{}  {}: {}\n", indent, listed("core", cores), listed("processor", processors));
    cores.clear();
    processors.clear();
  };
  for (const int position : part.children) {
    const Part& child = machine.parts[position];
    if (child.kind == PartKind::core && child.children.empty()) {
      cores.push_back(child.index);
      processors.insert(processors.end(), child.processors.begin(), child.processors.end());
    } else {
      append_cores();
      append_tree(machine, child, indent + "  ", text);
    }
  }
  append_cores();
}

std::string summary(const Machine& machine) {
  const auto count = [&](PartKind kind, std::string_view noun) {
    return counted(machine.all(kind).size(), noun);
  };
  return core::join(
      {count(PartKind::package, "package"), count(PartKind::numa_node, "NUMA node"),
       count(PartKind::core, "core"), counted(machine.parts[0].processors.size(), "processor"),
       count(PartKind::gpu, "GPU"), count(PartKind::nic, "NIC")},
      ", ");
}

std::string gpu_links(const Machine& machine) {
  std::map<int, std::vector<const core::GpuLink*>> links_of;
  for (const core::GpuLink& link : machine.gpu_links) {
    links_of[link.first].push_back(&link);
    links_of[link.second].push_back(&link);
  }
  std::string text;
  for (const auto& [position, links] : links_of) {
    if (machine.parts[position].kind != PartKind::gpu) continue;
    std::map<std::pair<double, int>, std::vector<std::string>> ends_by_speed;
    for (const core::GpuLink* link : links) {
      const int other = link->first == position ? link->second : link->first;
      ends_by_speed[{link->speed, link->count}].push_back(title_of(machine.parts[other]));
    }
    for (const auto& [bundle, ends] : ends_by_speed) {
      const std::string count =
          bundle.second == 0 ? "" : " (" + counted(bundle.second, "link") + ")";
      text += fmt::format("  {}: {}{} to {}\n", title_of(machine.parts[position]),
                          speed(bundle.first), count, core::join(ends, ", "));
    }
  }
  return text.empty() ? "" : "\nNVLink\n" + text;
}

}  // namespace

std::string topology_text(const Machine& machine, const std::vector<Host>& hosts) {
  std::string text = summary(machine) + "\n\n";
  append_tree(machine, machine.parts[0], "", text);
  text += gpu_links(machine);
  if (!hosts.empty()) text += "\n";
  for (std::size_t index = 0; index < hosts.size(); ++index) {
    text += fmt::format("host {} ({}): {}\n", index, printable(hosts[index].name),
                        core::format_ranks(hosts[index].ranks));
  }
  return text;
}

}  // namespace ringlet::cli
