// Counts what one block executes. stand_in.hpp says what the figures mean. Only the worker uses it.
#pragma once

#include <vector>

#include "stand_in/primitives.hpp"

namespace ringlet::stand_in {

bool is_counting();

class BlockCounts {
 public:
  void start(std::uint32_t threads);
  void pass_barrier();
  void end(const char* kernel);

  // For the running thread.
  void load(const void* address, const void* value, std::size_t bytes, Order order);
  void store() { threads_[running.thread_index].in_trip = false; }
  void fence();
  void spin();
  void touch_host() { ++host_accesses_; }

 private:
  struct Thread {
    unsigned trips = 0;
    bool in_trip = false;
    std::vector<std::uintptr_t> loaded;  // in this trip, and wide enough to be pointers
  };

  std::vector<Thread> threads_;
  unsigned barriers_ = 0;
  unsigned fences_ = 0;
  unsigned host_accesses_ = 0;
};

}  // namespace ringlet::stand_in
