// What a backend keeps of the one that it replaces: its name and its variables.
#pragma once

#include <stdexcept>
#include <string>
#include <torch/csrc/distributed/c10d/Utils.hpp>

#include "errors.hpp"
#include "variables/log.hpp"
#include "variables/translation.hpp"

namespace ringlet::pytorch {

// The backend that the program asked for, for each kind of tensor: "ringlet", "gloo" or "nccl".
struct Aliases {
  std::string cpu;
  std::string cuda;

  const std::string& of(bool on_gpu) const { return on_gpu ? cuda : cpu; }
  bool has(const char* name) const { return cpu == name || cuda == name; }

  // Whether Work.wait() on a GPU blocks the host, and so raises the call's own failure.
  bool blocks_in_wait() const {
    return cuda == "nccl" &&
           c10d::getCvarBool({"TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT"}, false);
  }

  // A later entry wins, so a group that replaces both keeps to NCCL's interfaces.
  nccl::Assignments settings() const {
    nccl::Assignments all;
    // Under any name: as in PyTorch's NCCL backend, a pending receive holds up no send.
    nccl::assign_unless_set(all, "RINGLET_GPU_MESSAGE_ORDER", "peer");
    const std::string interfaces = nccl::from_environment("GLOO_SOCKET_IFNAME");
    if (has("gloo") && !interfaces.empty())
      nccl::assign_unless_set(all, "RINGLET_SOCKET_IFNAME", "=" + interfaces);  // whole names
    if (!has("nccl")) return all;
    try {
      nccl::start_log();
      for (const std::string& assignment : nccl::translate_variables()) all.push_back(assignment);
    } catch (const std::logic_error& error) {
      fail(error.what());
    }
    return all;
  }
};

}  // namespace ringlet::pytorch
