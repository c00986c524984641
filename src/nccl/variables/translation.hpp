// NCCL's variables as Ringlet's settings. Where both libraries' variables are set, Ringlet's
// counts.
#pragma once

#include <algorithm>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "environment.hpp"
#include "ringlet/ringlet.h"

namespace ringlet::nccl {

// Entries for ringlet_config_t's settings.
using Assignments = std::vector<std::string>;

inline void assign_unless_set(Assignments& assignments, const char* setting,
                              const std::string& value) {
  if (!value.empty() && from_environment(setting).empty())
    assignments.push_back(setting + ("=" + value));
}

// Converts to a pointer that lives as long as this and its arguments do.
class RingletConfig {
 public:
  RingletConfig(const std::string& name, const Assignments& assignments, double timeout = 0) {
    for (const std::string& assignment : assignments) pointers_.push_back(assignment.c_str());
    pointers_.push_back(nullptr);
    config_.name = name.c_str();
    config_.settings = pointers_.data();
    config_.timeout = timeout;
  }
  RingletConfig(const RingletConfig&) = delete;
  operator const ringlet_config_t*() const { return &config_; }

 private:
  std::vector<const char*> pointers_;
  ringlet_config_t config_ = RINGLET_CONFIG_INIT;
};

inline std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> items;
  std::istringstream stream(text);
  for (std::string item; std::getline(stream, item, separator);) {
    if (!item.empty()) items.push_back(item);
  }
  return items;
}

// NCCL's algorithms that a list such as "ring,tree" or "^nvls" allows, each with those of Ringlet's
// that are most like it.
inline std::map<std::string, std::string> allowed_by(const std::string& list) {
  std::map<std::string, std::string> kin{
      {"ring", "ring,chain,hierarchical_ring"}, {"tree", "tree,hierarchical_tree"},
      {"collnet", "direct,one_shot"},           {"collnetdirect", "direct,one_shot"},
      {"collnetchain", "hierarchical_tree"},    {"nvls", "direct,one_shot"},
      {"nvlstree", "hierarchical_tree"},        {"pat", "doubling,halving"}};
  const bool excluding = list.starts_with('^');
  const std::vector<std::string> names = split(list.substr(excluding ? 1 : 0), ',');
  for (const std::string& name : names) {
    if (kin.contains(name)) continue;
    throw std::domain_error("NCCL_ALGO names \"" + name +
                            "\", which is none of Ring, Tree, CollnetDirect, CollnetChain, NVLS, "
                            "NVLSTree and PAT");
  }
  std::erase_if(kin, [&](const auto& entry) {
    return (std::ranges::count(names, entry.first) > 0) == excluding;
  });
  return kin;
}

// NCCL_ALGO may have a list for each collective, as in "tree;allreduce:ring". Ringlet has one list,
// for which all-reduce's is taken, or else the general one. But programs that hold all-reduce to
// the tree do so for sums that do not depend on the batch, which Ringlet's tree does not give.
inline void translate_algorithms(Assignments& assignments) {
  std::string text = lower(variable("NCCL_ALGO"));
  std::erase(text, ' ');
  std::string general;
  std::string for_all_reduce;
  for (const std::string& section : split(text, ';')) {
    if (section.starts_with("allreduce:")) for_all_reduce = section.substr(section.find(':') + 1);
    if (section.find(':') == std::string::npos) general = section;
  }
  auto allowed = allowed_by(for_all_reduce.empty() ? general : for_all_reduce);
  if (allowed.size() == 1 && allowed.contains("tree")) {
    assign_unless_set(assignments, "RINGLET_BATCH_INVARIANT", "1");
    allowed = allowed_by(general);
  }
  std::string ours;
  for (const auto& entry : allowed) ours += entry.second + ",";
  assign_unless_set(assignments, "RINGLET_ALGO", ours);
}

// Those whose values mean something else under Ringlet's names.
inline void translate_rdma(Assignments& assignments) {
  if (const auto count = integer("NCCL_IB_QPS_PER_CONNECTION"))
    assign_unless_set(assignments, "RINGLET_IB_QUEUE_PAIRS",
                      std::to_string(std::min<long>(*count, 16)));
  if (const auto relaxed = integer("NCCL_IB_PCI_RELAXED_ORDERING"))
    assign_unless_set(assignments, "RINGLET_IB_RELAXED_ORDERING", *relaxed == 0 ? "0" : "1");
  // A try lasts 4.096 us times 2 to this power, where 0 and anything from 32 stand for no limit.
  const auto power = integer("NCCL_IB_TIMEOUT");
  const auto retries = integer("NCCL_IB_RETRY_CNT");
  if (power || retries) {
    const long given = power.value_or(20);
    const long tries = 1 + std::clamp<long>(retries.value_or(7), 0, 7);
    const long nanoseconds = (4096L << (given < 1 || given > 31 ? 31 : given)) * tries;
    assign_unless_set(assignments, "RINGLET_IB_RETRY_TIMEOUT",
                      std::to_string(std::max(nanoseconds / 1000000, 1L)) + "ms");
  }
  const std::string level = lower(variable("NCCL_NET_GDR_LEVEL"));
  if (level == "loc" || level == "0") assign_unless_set(assignments, "RINGLET_GPU_DIRECT", "0");
  if (level == "phb" || level == "sys" || level == "3" || level == "4" || level == "5")
    assign_unless_set(assignments, "RINGLET_GPU_DIRECT", "always");
}

// Throws std::invalid_argument for a malformed value, and std::domain_error for an unknown name.
inline Assignments translate_variables(bool sockets_only = false) {
  Assignments assignments;
  for (const std::string name : {"SOCKET_IFNAME", "SOCKET_FAMILY", "IB_HCA", "IB_GID_INDEX",
                                 "IB_TC", "IB_SL", "IB_PKEY", "IB_PKEY_VALUE"}) {
    const std::string value = variable(("NCCL_" + name).c_str());
    if (value != "-1") assign_unless_set(assignments, ("RINGLET_" + name).c_str(), value);
  }
  translate_rdma(assignments);
  std::string left_out;
  if (is_on("NCCL_IB_DISABLE") || sockets_only) left_out += "verbs,ucx,";
  if (is_on("NCCL_P2P_DISABLE")) left_out += "cuda_peer,cuda_ipc,cuda_ipc_legacy,";
  if (is_on("NCCL_SHM_DISABLE")) left_out += "shm,";
  if (!left_out.empty()) assign_unless_set(assignments, "RINGLET_TRANSPORTS", "^" + left_out);
  translate_algorithms(assignments);
  return assignments;
}

}  // namespace ringlet::nccl
