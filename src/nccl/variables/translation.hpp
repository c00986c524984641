// NCCL's variables as Ringlet's settings. Where both libraries' variables are set, Ringlet's
// counts.
#pragma once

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

// Throws std::invalid_argument for a malformed value, and std::domain_error for an unknown name.
inline Assignments translate_variables(bool sockets_only = false) {
  Assignments assignments;
  for (const std::string name : {"SOCKET_IFNAME", "SOCKET_FAMILY", "IB_HCA", "IB_GID_INDEX"}) {
    const std::string value = variable(("NCCL_" + name).c_str());
    const bool is_default = name == "IB_GID_INDEX" && value == "-1";
    if (!is_default) assign_unless_set(assignments, ("RINGLET_" + name).c_str(), value);
  }
  std::string left_out;
  if (is_on("NCCL_IB_DISABLE") || sockets_only) left_out += "verbs,ucx,";
  if (is_on("NCCL_P2P_DISABLE")) left_out += "cuda_peer,cuda_ipc,cuda_ipc_legacy,";
  if (is_on("NCCL_SHM_DISABLE")) left_out += "shm,";
  if (!left_out.empty()) assign_unless_set(assignments, "RINGLET_TRANSPORTS", "^" + left_out);
  translate_algorithms(assignments);
  return assignments;
}

}  // namespace ringlet::nccl
