// All that `ringlet plan` shows. The library's planner and schedules are the source of it.
#pragma once

#include <string>
#include <vector>

#include "cli/plan/cluster.hpp"

namespace ringlet::cli {

// A rank's place in the ring through the first host. All hosts are alike.
struct Stop {
  int rank = 0;
  const core::Part* gpu = nullptr;
  int package = -1;  // -1: unknown, or more than one
  int numa_node = -1;
  const char* link = "";            // to the next rank in the host's own cycle
  int rail = -1;                    // the one that it leads, or -1
  const core::Part* nic = nullptr;  // the nearest, which it would use
};

struct Ring {
  std::string name;
  int rail = -1;  // -1: it has all the ranks
  std::vector<int> ranks;
};

struct Tree {
  std::string name;
  int rail = -1;
  int root = 0;
  std::vector<std::pair<int, int>> edges;  // parent and child
};

struct Choice {
  std::uint64_t bytes = 0;
  const char* algorithm = "";
  double seconds = 0;
  core::WireFormat wire = core::WireFormat::exact;  // for a sum of float32
};

// One rank's schedule for an algorithm.
struct Built {
  const char* algorithm = "";
  std::size_t steps = 0;
  std::vector<int> peers;
  double seconds = 0;  // to build it
};

struct Request {
  core::Collective collective;
  std::uint64_t min_bytes;
  std::uint64_t max_bytes;
  int rank;
  std::optional<core::WireFormat> wire = std::nullopt;  // as in a call's options
};

struct Report {
  const Cluster& cluster;
  Request request;
  core::Fabric fabric;
  std::vector<Stop> stops;
  std::vector<Ring> rings;
  std::vector<Tree> trees;
  std::vector<Choice> choices;
  std::vector<Built> schedules;
  // What planning costs one rank: processor time, and the whole process's peak of memory.
  double layout_seconds = 0;
  double choice_seconds = 0;
  std::uint64_t peak_bytes = 0;
};

Report make_report(const Cluster& cluster, const Request& request, const core::Settings& settings);

// These need the report's fabric.
std::vector<Stop> stops_of(const Report& report);
std::vector<Ring> rings_of(const Report& report);
std::vector<Tree> trees_of(const Report& report);

std::string plan_text(const Report& report);
std::string plan_json(const Report& report);
std::string plan_dot(const Report& report);

// Such as "NIC 2 (0000:05:00.0, ib0, mlx4_0)". Both give only printable ASCII.
std::string label_of(const core::Part& device);
std::string headline(const Cluster& cluster);

}  // namespace ringlet::cli
