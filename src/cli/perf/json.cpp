#include <nlohmann/json.hpp>

#include "cli/perf/report.hpp"

namespace ringlet::cli {
namespace {

using Json = nlohmann::ordered_json;

Json measurement_json(const Row& row, const Measurement& measurement) {
  Json json{{"time", measurement.seconds * 1e6},
            {"cpu_time", measurement.cpu_seconds * 1e6},
            {"alg_bw", row.bandwidth(measurement)},
            {"bus_bw", row.bandwidth(measurement) * row.bus_factor},
            {"nwrong", measurement.wrong ? Json(*measurement.wrong) : Json()},
            {"p50_us", measurement.median * 1e6},
            {"p99_us", measurement.tail * 1e6},
            {"algorithm", measurement.algorithm},
            {"wire", ringlet_wire_name(measurement.wire)}};
  if (measurement.wire != RINGLET_WIRE_EXACT && measurement.wrong) {
    json["relative_error"] = measurement.error.relative();
    json["share_of_bound"] = measurement.error.share_of_bound;
  }
  return json;
}

}  // namespace

std::string PerfReport::json() const {
  Json config{{"collective", label_of(options.collective)},
              {"nthreads", options.threads},
              {"ngpus", options.gpus},
              {"minimum_bytes", options.min_bytes},
              {"maximum_bytes", options.max_bytes},
              {"warmup_iters", options.warmups},
              {"iterations", options.iterations},
              {"aggregated_iterations", options.grouped},
              {"validation", options.checks},
              {"graph", options.replays},
              {"run_cycles", options.cycles},
              {"unalign", options.unalign}};
  if (options.shortened_from) config["shortened_from"] = *options.shortened_from;
  for (std::size_t rank = 0; rank < processes.size(); ++rank) {
    config["devices"].push_back({{"rank", rank},
                                 {"group", processes[rank].group},
                                 {"pid", processes[rank].pid},
                                 {"hostname", hosts[rank]},
                                 {"device", processes[rank].gpu},
                                 {"device_info", processes[rank].gpu_name.data()}});
  }
  Json results = Json::array();
  for (const Row& row : rows) {
    results.push_back({{"size", row.bytes},
                       {"count", row.count},
                       {"type", row.type},
                       {"redop", row.op},
                       {"root", std::to_string(row.root)},
                       {"out_of_place", measurement_json(row, row.measurements[0])},
                       {"in_place", measurement_json(row, row.measurements[1])},
                       {"transport", row.transports}});
  }
  Json whole{{"version", 1},
             {"ringlet_version", RINGLET_VERSION},
             {"config", config},
             {"results", results},
             {"out_of_bounds", {{"count", wrong()}, {"okay", wrong() == 0}}},
             {"average_bus_bandwidth", {{"bandwidth", mean_bus_bandwidth()}}}};
  if (memory) {
    whole["memory"] = {{"after_set_up", memory->after_set_up},
                       {"buffers", memory->buffers},
                       {"peak", memory->peak},
                       {"on_gpu", options.on_gpu ? Json(memory->on_gpu) : Json()}};
  }
  return whole.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace ringlet::cli
