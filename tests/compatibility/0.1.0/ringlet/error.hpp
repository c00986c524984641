// Part of ringlet.hpp: the C API's results as exceptions, and its handles as owning pointers.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "ringlet/ringlet.h"

namespace ringlet {

class Error : public std::runtime_error {
 public:
  Error(ringlet_result_t code, const std::string& message, std::vector<int> ranks = {})
      : std::runtime_error(message), code_(code), ranks_(std::move(ranks)) {}
  ringlet_result_t code() const { return code_; }
  // Those at fault.
  const std::vector<int>& ranks() const { return ranks_; }

 private:
  ringlet_result_t code_;
  std::vector<int> ranks_;
};

inline void check(ringlet_result_t result) {
  if (result == RINGLET_SUCCESS) return;
  const int* ranks = nullptr;
  const int count = ringlet_last_error_ranks(&ranks);
  throw Error(result, ringlet_last_error(), {ranks, ranks + count});
}

template <typename T, ringlet_result_t (*release)(T*)>
struct Releaser {
  void operator()(T* handle) const { release(handle); }
};

template <typename T, ringlet_result_t (*release)(T*)>
using Owned = std::unique_ptr<T, Releaser<T, release>>;

}  // namespace ringlet
