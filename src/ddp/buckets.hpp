// Where each gradient lies: buckets of one type each, one after another in one allocation.
#pragma once

#include "ringlet/ddp.hpp"

namespace ringlet::ddp {

struct Layout {
  struct Bucket {
    ringlet_type_t type;
    std::size_t offset = 0;
    std::size_t bytes = 0;  // with the gaps between slots, which hold zeros
    std::size_t gradients = 0;
  };
  struct Slot {
    std::size_t bucket;
    std::size_t offset;
    std::size_t bytes;  // with the gap that follows it
  };

  Layout(const std::vector<Gradient>& gradients, const ReducerOptions& options);

  std::vector<Bucket> buckets;  // in the order of their last gradients
  std::vector<Slot> slots;
  std::size_t bytes = 0;
};

}  // namespace ringlet::ddp
