#include "topology/machine_file.hpp"

#include <bit>

#include "base/settings.hpp"
#include "base/text.hpp"
#include "net/wire.hpp"
#include "topology/child_process.hpp"
#include "topology/convert.hpp"
#include "topology/nccl_file.hpp"
#include "topology/xml_file.hpp"

namespace ringlet::core {
namespace {

// hwloc loads the largest machines' files in well under a second.
constexpr unsigned load_seconds = 20;

void append_attribute(std::string_view name, std::string_view value, std::string& text) {
  constexpr std::string_view special = "&<>\"\n\r\t";
  constexpr const char* entities[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&#10;", "&#13;", "&#9;"};
  text += fmt::format(" {}=\"", name);
  for (const char letter : value) {
    if (const std::size_t at = special.find(letter); at != special.npos) {
      text += entities[at];
    } else {
      text += letter;
    }
  }
  text += '"';
}

// Writes the narrow form of XML that hwloc's built-in parser takes: no comments, double quotes, few
// entities, the type first, and attribute names of only lower-case letters and underscores.
void append_element(pugi::xml_node element, std::string& text) {
  const std::string_view name = element.name();
  if (name == "userdata") return;
  // The only other contents are lists of numbers, whose length a formatter may have changed.
  std::string numbers;
  for (const std::string& number : split_list(element.child_value())) numbers += number + " ";
  const bool is_list = name == "indexes" || name == "u64values";

  text += fmt::format("<{}", name);
  const pugi::xml_attribute type = element.attribute("type");
  if (!type.empty()) append_attribute("type", type.value(), text);
  for (const pugi::xml_attribute attribute : element.attributes()) {
    const std::string_view key = attribute.name();
    if (!is_list && key != "type" &&
        key.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == key.npos)
      append_attribute(key, attribute.value(), text);
  }
  if (is_list) {
    text += fmt::format(" length=\"{}\">{}</{}>\n", numbers.size(), numbers, name);
    return;
  }
  const auto is_element = [](pugi::xml_node node) { return node.type() == pugi::node_element; };
  if (element.find_child(is_element).empty()) {
    text += "/>\n";
    return;
  }
  text += ">\n";
  for (const pugi::xml_node child : element.children()) {
    if (is_element(child)) append_element(child, text);
  }
  text += fmt::format("</{}>\n", name);
}

std::string encode(const Machine& machine) {
  Writer writer;
  writer.put(machine.parts.size()).put(machine.gpu_links.size());
  for (const Part& part : machine.parts) {
    writer.put(static_cast<int>(part.kind)).put(part.parent).put_list(part.processors);
    writer.put_text(part.model).put(part.bytes).put(part.level).put_text(part.bus_id);
    writer.put(std::bit_cast<std::uint64_t>(part.link_speed)).put(part.names.size());
    for (const std::string& name : part.names) writer.put_text(name);
  }
  for (const GpuLink& link : machine.gpu_links)
    writer.put(link.first).put(link.second).put(std::bit_cast<std::uint64_t>(link.speed));
  return writer.bytes();
}

// Checks every position, because hwloc may have corrupted the child's memory without crashing.
Machine decode(Reader reader) {
  const auto parts = static_cast<int>(reader.get<std::size_t>());
  Reader::require(parts > 0);
  auto links = reader.get<std::size_t>();
  Machine machine;
  for (int position = 0; position < parts; ++position) {
    Part& part = machine.parts.emplace_back(
        Part{.kind = static_cast<PartKind>(reader.get_between(0, static_cast<int>(PartKind::nic))),
             .parent = reader.get_between(position == 0 ? -1 : 0, position - 1),
             .processors = reader.get_list<int>(),
             .model = reader.get_text(),
             .bytes = reader.get<std::uint64_t>(),
             .level = reader.get<int>(),
             .bus_id = reader.get_text(),
             .link_speed = std::bit_cast<double>(reader.get<std::uint64_t>())});
    for (auto names = reader.get<std::size_t>(); names > 0; --names)
      part.names.push_back(reader.get_text());
  }
  for (; links > 0; --links) {
    machine.gpu_links.push_back({reader.get_between(0, parts - 1), reader.get_between(0, parts - 1),
                                 std::bit_cast<double>(reader.get<std::uint64_t>())});
  }
  return rebuild_tree(machine);
}

Machine convert_hwloc_file(const XmlFile& file) {
  std::string text;
  append_element(file.root(), text);
  // A file that hwloc refuses is encoded as a machine without parts.
  const auto load = [&] {
    const Topology topology = new_topology(HWLOC_TYPE_FILTER_KEEP_ALL);
    const int size = static_cast<int>(text.size()) + 1;
    const bool loaded = hwloc_topology_set_xmlbuffer(topology.get(), text.c_str(), size) == 0 &&
                        hwloc_topology_load(topology.get()) == 0;
    return encode(loaded ? convert_topology(topology.get()) : Machine());
  };
  const ChildResult child =
      run_in_child(load, load_seconds, !environment_variable("HWLOC_XML_VERBOSE"));
  if (child.end == ChildResult::End::timed_out)
    file.refuse(fmt::format("hwloc did not load it within {} seconds", load_seconds));
  if (child.end == ChildResult::End::crashed)
    file.refuse("it is damaged, and hwloc crashed on it; `lstopo FILE.xml` writes a new one");
  try {
    return decode(Reader(child.output));
  } catch (const Error&) {
    file.refuse(file.root().attribute("version").value()[0] == '3'
                    ? "it is in hwloc 3's format; `lstopo --export-xml-flags v2` writes hwloc 2's"
                    : "hwloc finds it damaged; HWLOC_XML_VERBOSE=1 may show where");
  }
}

}  // namespace

Machine read_machine(const std::string& path) {
  const XmlFile file(path);
  const std::string_view root = file.root().name();
  if (root == "topology") return convert_hwloc_file(file);
  if (root == "system") return convert_nccl_file(file);
  file.refuse("it is XML, but its root element is neither hwloc's <topology> nor NCCL's <system>");
}

}  // namespace ringlet::core
