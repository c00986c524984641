// The plan for Graphviz: a box for the first host, and one for each ring and tree.
#include <fmt/core.h>

#include <set>

#include "base/text.hpp"
#include "cli/plan/report.hpp"

namespace ringlet::cli {
namespace {

// Graphviz reads backslashes and entities in a label, even within quotes.
std::string dot_text(std::string_view text) {
  std::string label = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\' || letter == '\n') label += '\\';
    label += letter == '\n' ? 'n' : letter;
    if (letter == '&') label += "amp;";
  }
  return label + '"';
}

std::string box(std::string_view name, std::string_view contents) {
  return fmt::format("  subgraph {} {{\n    label={}\n{}  }}\n",
                     dot_text(fmt::format("cluster {}", name)), dot_text(name), contents);
}

std::string host_box(const Report& report) {
  std::string text;
  std::set<const core::Part*> nics;
  for (std::size_t at = 0; at < report.stops.size(); ++at) {
    const Stop& stop = report.stops[at];
    std::string label = fmt::format("rank {}", stop.rank);
    if (stop.gpu != nullptr) label += fmt::format("\n{}", label_of(*stop.gpu));
    if (stop.rail >= 0) label += fmt::format("\nleads rail {}", stop.rail);
    text += fmt::format("    stop{} [label={}]\n", at, dot_text(label));
    if (report.stops.size() > 1) {
      text += fmt::format("    stop{} -> stop{} [label={}]\n", at, (at + 1) % report.stops.size(),
                          dot_text(stop.link));
    }
    if (stop.nic == nullptr) continue;
    if (nics.insert(stop.nic).second) {
      text += fmt::format("    nic{} [shape=ellipse, label={}]\n", stop.nic->index,
                          dot_text(label_of(*stop.nic)));
    }
    text += fmt::format("    stop{} -> nic{} [style=dotted, dir=none]\n", at, stop.nic->index);
  }
  return box("host 0", text);
}

// A rank has the colour of its host, and an edge between hosts is bold.
std::string route_box(const Cluster& cluster, const std::string& name, int first,
                      const std::vector<std::pair<int, int>>& edges) {
  const auto id = [&](int rank) { return dot_text(fmt::format("{}: {}", name, rank)); };
  const auto node = [&](int rank) {
    return fmt::format("    {} [label={}, style=filled, fillcolor={}]\n", id(rank), rank,
                       cluster.host_of(rank) % 12 + 1);
  };
  std::string text = node(first);
  for (const auto& [from, to] : edges) {
    if (to != first) text += node(to);
    text += fmt::format("    {} -> {}{}\n", id(from), id(to),
                        cluster.host_of(from) == cluster.host_of(to) ? "" : " [style=bold]");
  }
  return box(name, text);
}

std::string choices_box(const Report& report) {
  std::string lines;
  for (const Choice& choice : report.choices) {
    lines += fmt::format("{}: {}, {:.1f} us\n", core::format_bytes(choice.bytes), choice.algorithm,
                         choice.seconds * 1e6);
  }
  return box(name_of(report.request.collective),
             fmt::format("    choices [shape=plain, label={}]\n", dot_text(lines)));
}

}  // namespace

std::string plan_dot(const Report& report) {
  std::string text = fmt::format(
      "digraph plan {{\n  label={}\n  labelloc=t\n  node [shape=box, colorscheme=set312]\n",
      dot_text(headline(report.cluster)));
  text += choices_box(report) + host_box(report);
  for (const Ring& ring : report.rings) {
    std::vector<std::pair<int, int>> edges;
    for (std::size_t at = 0; ring.ranks.size() > 1 && at < ring.ranks.size(); ++at) {
      edges.emplace_back(ring.ranks[at], ring.ranks[(at + 1) % ring.ranks.size()]);
    }
    text += route_box(report.cluster, ring.name, ring.ranks[0], edges);
  }
  for (const Tree& tree : report.trees) {
    text += route_box(report.cluster, tree.name, tree.root, tree.edges);
  }
  return text + "}\n";
}

}  // namespace ringlet::cli
