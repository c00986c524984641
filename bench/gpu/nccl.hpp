// NCCL, loaded at run time, on the GPUs, streams and buffers of a team.
#pragma once

#include "bench/gpu/team.hpp"

namespace ringlet::bench {

class Nccl {
 public:
  // Throws if it cannot. Each rank must have a GPU to itself.
  Nccl(void* library, const Team& team);

  // Such as "NCCL 2.28.9".
  const std::string& name() const { return name_; }
  // Its all-reduce of the inputs' first bytes, as float32.
  Action sum(std::size_t bytes) const;
  // Its form of Team::pass.
  Action pass(std::size_t bytes) const;

 private:
  template <typename Function>
  Function* find(const char* name) const;
  void check(int result, const char* action) const;

  void* library_;
  std::string name_;
  std::vector<std::unique_ptr<void, int (*)(void*)>> comms_;
};

}  // namespace ringlet::bench
