// The subcommands for when something is wrong. Each gives the exit status.
#pragma once

#include <optional>

namespace ringlet::cli {

struct StatusOptions {
  bool json = false;
  std::optional<double> watch_seconds;  // from one look to the next, until the process ends
};

// What each rank is doing, in every communicator of that process or of those that it has started.
int show_status(int pid, const StatusOptions& options);

// Tries each transport between two threads, and says what to do about those that fail.
int run_doctor();

}  // namespace ringlet::cli
