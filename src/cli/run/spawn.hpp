// Makes the process of one rank: its environment, its binding and its standard input.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "cli/run/launch.hpp"
#include "topology/processors.hpp"

namespace ringlet::cli {

// The command could not be executed.
struct CannotExecute {
  int error_number;

  // Says so, and gives the exit status.
  int report(const std::string& program) const;
};

// Returns only on failure.
CannotExecute execute(std::vector<std::string> command);

// A free TCP port. It stays bound while this object lives, so that two such objects differ.
class FreePort {
 public:
  FreePort();
  std::uint16_t number() const { return number_; }

 private:
  core::Descriptor socket_;
  std::uint16_t number_ = 0;
};

class Spawner {
 public:
  // Picks the job's ports and secret. Ranks start with `signal_mask` blocked.
  Spawner(const Launch& job, const sigset_t& signal_mask);

  // Returns once the rank runs the job's command or function. The rank is killed if the caller
  // dies. A newcomer has that rank's cores and LOCAL_RANK, but starts as a job of its own.
  pid_t spawn(int rank, bool is_newcomer = false) const;

 private:
  void become(int rank, bool is_newcomer, pid_t parent) const;

  const Launch& job_;
  sigset_t signal_mask_;
  std::vector<core::Processors> cores_;
  std::map<std::string, std::string> variables_;
};

}  // namespace ringlet::cli
