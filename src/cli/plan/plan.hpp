// `ringlet plan`: shows what a job would do on this machine or on a described cluster.
#pragma once

#include <optional>
#include <string>

namespace ringlet::cli {

// As typed.
struct PlanArguments {
  std::string collective = "all_reduce";
  std::optional<std::string> file;
  std::optional<std::string> nccl_file;
  std::string hosts = "1";
  std::optional<std::string> ranks_per_host;
  std::optional<std::string> device;
  std::optional<std::string> link_speed;
  std::optional<std::string> wire;
  std::string min_bytes = "8";
  std::string max_bytes = "1G";
  std::string rank = "0";
  std::string format = "text";
  bool json = false;
};

int show_plan(const PlanArguments& arguments);

}  // namespace ringlet::cli
