#include <nlohmann/json.hpp>

#include "cli/plan/report.hpp"

namespace ringlet::cli {
namespace {

using Json = nlohmann::ordered_json;

Json known(int index) { return index < 0 ? Json() : Json(index); }

Json device_json(const core::Part* device) {
  if (device == nullptr) return {};
  return {{"index", device->index},
          {"bus_id", device->bus_id},
          {"model", device->model},
          {"names", device->names}};
}

Json link_json(const core::LinkCost& link) {
  return {{"bytes_per_second", link.bandwidth}, {"latency_seconds", link.latency}};
}

Json stop_json(const Stop& stop) {
  return {{"rank", stop.rank},
          {"gpu", device_json(stop.gpu)},
          {"package", known(stop.package)},
          {"numa_node", known(stop.numa_node)},
          {"link_to_next", stop.link},
          {"rail", known(stop.rail)},
          {"nic", device_json(stop.nic)}};
}

Json ring_json(const Ring& ring) { return {{"rail", known(ring.rail)}, {"ranks", ring.ranks}}; }

Json tree_json(const Tree& tree) {
  return {{"rail", known(tree.rail)}, {"root", tree.root}, {"edges", tree.edges}};
}

Json choice_json(const Choice& choice) {
  return {{"bytes", choice.bytes},
          {"algorithm", choice.algorithm},
          {"seconds", choice.seconds},
          {"wire", name_of(choice.wire)}};
}

Json built_json(const Built& built) {
  return {{"algorithm", built.algorithm},
          {"steps", built.steps},
          {"peers", built.peers},
          {"seconds", built.seconds}};
}

template <typename Item>
Json each(const std::vector<Item>& items, Json (*convert)(const Item&)) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(convert(item));
  return array;
}

}  // namespace

std::string plan_json(const Report& report) {
  const Cluster& cluster = report.cluster;
  const Json json = {
      {"model", cluster.machine.parts[0].model},
      {"device", cluster.on_gpus ? "cuda" : "cpu"},
      {"hosts", cluster.hosts},
      {"ranks", cluster.ranks()},
      {"collective", name_of(report.request.collective)},
      {"piece_bytes", report.fabric.piece_bytes},
      {"within_host", link_json(report.fabric.within_host)},
      {"between_hosts", cluster.hosts > 1 ? link_json(report.fabric.between_hosts) : Json()},
      {"host_order", each(report.stops, stop_json)},
      {"rings", each(report.rings, ring_json)},
      {"trees", each(report.trees, tree_json)},
      {"choices", each(report.choices, choice_json)},
      {"planning",
       {{"rank", report.request.rank},
        {"layout_seconds", report.layout_seconds},
        {"choice_seconds", report.choice_seconds},
        {"schedules", each(report.schedules, built_json)},
        {"peak_bytes", report.peak_bytes}}}};
  // Firmware strings need not be UTF-8.
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace ringlet::cli
