#include "base/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "cli/console.hpp"
#include "cli/plan/report.hpp"

namespace ringlet::cli {
namespace {

constexpr std::size_t longest_route = 160;

std::string duration(double seconds) {
  if (seconds < 1e-3) return fmt::format("{:.1f} us", seconds * 1e6);
  return seconds < 1 ? fmt::format("{:.2f} ms", seconds * 1e3) : fmt::format("{:.2f} s", seconds);
}

std::string known(int index) { return index < 0 ? "-" : std::to_string(index); }

std::string table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (std::size_t at = 0; at < row.size(); ++at) {
      widths[at] = std::max(widths[at], row[at].size());
    }
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t at = 0; at < row.size(); ++at) {
      text += fmt::format("  {:{}}", row[at], at + 1 < row.size() ? widths[at] : 1);
    }
    text += "\n";
  }
  return text;
}

std::string links(const Report& report) {
  const auto line = [](const char* where, const core::LinkCost& link) {
    return fmt::format("{}: {:.4g} GB/s ({:.4g} Gbit/s), {} a hop\n", where, link.bandwidth / 1e9,
                       link.bandwidth * 8 / 1e9, duration(link.latency));
  };
  const Cluster& cluster = report.cluster;
  std::string text = line("Within a host", report.fabric.within_host);
  if (cluster.hosts > 1) text += line("Between hosts", report.fabric.between_hosts);
  if (cluster.on_gpus && cluster.machine.gpu_links.empty()) text += "No NVLink is known.\n";
  return text;
}

std::string stops(const Report& report) {
  std::vector<std::vector<std::string>> rows{
      {"rank", "on", "package", "NUMA", "to the next", "rail", "faces"}};
  for (const Stop& stop : report.stops) {
    rows.push_back({known(stop.rank), stop.gpu != nullptr ? label_of(*stop.gpu) : "cores",
                    known(stop.package), known(stop.numa_node), stop.link, known(stop.rail),
                    stop.nic != nullptr ? label_of(*stop.nic) : "-"});
  }
  return fmt::format("\nHost 0, in ring order\n{}", table(rows));
}

std::string route(const std::string& name, std::string ranks) {
  if (ranks.size() > longest_route) {
    ranks.resize(ranks.rfind(' ', longest_route));
    ranks += " ... (--json has all)";
  }
  return fmt::format("  {}: {}\n", name, ranks);
}

std::string nested(std::map<int, std::vector<int>>& children, int rank) {
  std::vector<std::string> below;
  for (const int child : children[rank]) below.push_back(nested(children, child));
  return known(rank) + (below.empty() ? "" : fmt::format("({})", core::join(below, " ")));
}

std::string routes(const Report& report) {
  std::string text = "\nRings\n";
  for (const Ring& ring : report.rings)
    text += route(ring.name, core::format_runs(ring.ranks, " "));
  if (!report.trees.empty()) text += "\nTrees, as parent(children)\n";
  for (const Tree& tree : report.trees) {
    std::map<int, std::vector<int>> children;
    for (const auto& [parent, child] : tree.edges) children[parent].push_back(child);
    text += route(tree.name, nested(children, tree.root));
  }
  return text;
}

std::string choices(const Report& report) {
  std::vector<std::vector<std::string>> rows{{"size", "algorithm", "predicted"}};
  for (const Choice& choice : report.choices) {
    std::string algorithm = choice.algorithm;
    if (choice.wire != core::WireFormat::exact)
      algorithm += fmt::format(" (float32 as {})", name_of(choice.wire));
    rows.push_back({core::format_bytes(choice.bytes), algorithm, duration(choice.seconds)});
  }
  return fmt::format("\n{}\n{}", name_of(report.request.collective), table(rows));
}

std::string effort(const Report& report) {
  const Built& slowest = *std::ranges::max_element(report.schedules, {}, &Built::seconds);
  return fmt::format(
      "\nPlanning rank {}: layout {}, choice {}, slowest schedule {} ({}), peak memory {}\n",
      report.request.rank, duration(report.layout_seconds), duration(report.choice_seconds),
      duration(slowest.seconds), slowest.algorithm, core::format_bytes(report.peak_bytes));
}

}  // namespace

std::string label_of(const core::Part& device) {
  std::vector<std::string> facts = device.names;
  if (!device.bus_id.empty()) facts.insert(facts.begin(), device.bus_id);
  return printable(fmt::format("{} {} ({})", device.kind == core::PartKind::gpu ? "GPU" : "NIC",
                               device.index, core::join(facts, ", ")));
}

std::string headline(const Cluster& cluster) {
  const std::string& model = cluster.machine.parts[0].model;
  return fmt::format("{} on {}{}", counted(cluster.ranks(), cluster.on_gpus ? "GPU rank" : "rank"),
                     counted(cluster.hosts, "host"),
                     model.empty() ? "" : fmt::format(" ({})", printable(model)));
}

std::string plan_text(const Report& report) {
  return headline(report.cluster) + "\n" + links(report) + stops(report) + routes(report) +
         choices(report) + effort(report);
}

}  // namespace ringlet::cli
