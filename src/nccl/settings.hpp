// NCCL's variables and a communicator's configuration, in Ringlet's terms.
#pragma once

#include <string>

#include "abi.hpp"
#include "variables/translation.hpp"

namespace ringlet::nccl {

struct Settings {
  // `given` may be null.
  explicit Settings(const Config* given);

  RingletConfig config() const { return {name, assignments}; }

  bool blocking = true;
  std::string name;
  Assignments assignments;
};

}  // namespace ringlet::nccl
