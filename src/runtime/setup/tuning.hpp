// The costs that `ringlet tune` has measured, and their file. docs/benchmarks.md has the format.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "schedule/cost.hpp"

namespace ringlet::core {

struct Tuning {
  struct Link {
    std::string transport;
    LinkCost cost;
  };

  std::vector<std::string> hardware;  // of each kind of host that was measured
  std::optional<Link> within_host;
  std::optional<Link> between_hosts;
  double reduce_bandwidth = 0;

  // Each refuses with the reason. `path` is only for that in `parse`.
  static Tuning read(const std::string& path);
  static Tuning parse(std::string_view text, const std::string& path);
  void require_this_hardware(const std::string& path) const;

  std::string text() const;
  // Puts the costs in place of the nominal ones. Refuses those of other transports than the job's.
  void apply(Fabric& fabric, std::string_view within, std::string_view between) const;
};

// Such as "AMD EPYC 7763, 64 cores".
std::string describe_hardware();

}  // namespace ringlet::core
