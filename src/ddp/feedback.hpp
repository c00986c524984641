// Error feedback: what a wire format rounded away from each gradient, kept for its next pass.
#pragma once

#include "buckets.hpp"

namespace ringlet::ddp {

class Feedback {
 public:
  Feedback() = default;
  // Has a zeroed float for each element of the buckets that travel narrow. `gpu` is -1 on the host.
  Feedback(ringlet_comm_t comm, const Layout& layout, ringlet_wire_t wire, int gpu);

  // Null if the bucket travels exactly.
  float* of_bucket(std::size_t index) const;
  const std::shared_ptr<void>& memory() const { return memory_; }

  // On the host, with the averages in `buckets`. A step with an average that is not finite is
  // skipped, and its other gradients may be huge. So no later step must get any of it.
  void drop_if_overflowed(const Layout& layout, const std::byte* buckets) const;

 private:
  std::vector<ringlet_wire_t> formats_;  // by bucket
  std::vector<std::size_t> starts_;
  std::size_t count_ = 0;
  std::shared_ptr<void> memory_;
};

}  // namespace ringlet::ddp
