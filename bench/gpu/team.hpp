// The ranks of one communicator as threads of this process, each with a stream, an input and an
// output. Memory is allocated and freed only while no kernel runs, since either may wait for one.
#pragma once

#include <deque>
#include <functional>
#include <ringlet/ringlet.hpp>
#include <string>
#include <vector>

#include "cli/cuda/gpu.hpp"

namespace ringlet::bench {

// Up to here a sum of the inputs is exact in bfloat16.
inline constexpr int most_ranks = 16;

struct Rank {
  Rank(int number, int ordinal) : number(number), gpu(ordinal) {}

  int next() const { return (number + 1) % comm.size(); }
  int previous() const { return (number + comm.size() - 1) % comm.size(); }

  int number;
  cli::Gpu gpu;
  cli::Gpu::Memory input;
  cli::Gpu::Memory output;
  Communicator comm;
};

// Queues one operation on the rank's stream.
using Action = std::function<void(const Rank& rank)>;

struct Recipe {
  std::vector<int> gpus;  // by rank
  std::size_t bytes;
  ringlet_type_t type = RINGLET_FLOAT32;  // or bfloat16
  bool registered = false;
  int blocks = 0;  // 0: the library's default
};

enum class Expected { sum, neighbours_input };

class Team {
 public:
  explicit Team(Recipe recipe);

  const std::deque<Rank>& ranks() const { return ranks_; }
  // Each rank has a thread. Returns when their streams are empty, and throws the first failure.
  void run(const Action& action) const;

  // Ringlet's all-reduce of the inputs' first bytes.
  Action sum(std::size_t bytes) const;
  // Each rank sends them to the next rank's output, in one group with its own receive.
  Action pass(std::size_t bytes) const;
  // Rank 0 alone copies them to its output.
  Action copy(std::size_t bytes) const;
  // Poisons the outputs, runs the action, and throws unless each then starts as expected.
  void verify(const std::string& name, const Action& action, std::size_t bytes,
              Expected expected) const;

 private:
  Recipe recipe_;
  std::deque<Rank> ranks_;
  std::vector<std::byte> sum_;
};

}  // namespace ringlet::bench
