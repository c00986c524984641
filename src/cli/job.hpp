// This process as one rank of the job that its environment describes.
#pragma once

#include <memory>
#include <vector>

#include "ringlet/ringlet.h"

namespace ringlet::cli {

// Throws the library's message unless `result` is success.
void check(ringlet_result_t result);

bool started_as_rank();

class Job {
 public:
  // `settings` is null, or as in ringlet_config_t.
  explicit Job(const char* const* settings = nullptr);
  // Takes ownership.
  explicit Job(ringlet_comm_t comm) : comm_(comm, ringlet_comm_destroy) {}

  ringlet_comm_t comm() const { return comm_.get(); }
  int rank() const { return ringlet_comm_rank(comm()); }
  int size() const { return ringlet_comm_size(comm()); }
  // How many of the ranks 0 to `below` - 1 are on this rank's host.
  int ranks_on_this_host(int below) const;

  void barrier() const { check(ringlet_barrier(comm(), nullptr, nullptr)); }

  // Every rank's `value`, a plain struct, by rank.
  template <typename Value>
  std::vector<Value> collect(const Value& value) const {
    std::vector<Value> values(size());
    check(ringlet_all_gather(comm(), &value, values.data(), sizeof(Value), RINGLET_UINT8, nullptr,
                             nullptr));
    return values;
  }

 private:
  std::unique_ptr<ringlet_comm, decltype(&ringlet_comm_destroy)> comm_;
};

}  // namespace ringlet::cli
