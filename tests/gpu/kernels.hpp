// What the tests of the kernels share: choosing the walker, counting, and data that shows its call.
#pragma once

#include <atomic>

#include "gpu.hpp"
#include "stand_in/stand_in.hpp"

namespace ringlet::test {

// Makes the calls in a group with a message, so that the walker runs them. It uses the arena's end.
void walked(const Communicator& comm, const Gpu& gpu, const std::function<void()>& calls);
// Queues a kernel that only copies, as a message to the rank itself.
void copy_on_gpu(const Communicator& comm, const Gpu& gpu, std::span<float> from,
                 std::span<float> to);

// What is queued on the stream from now on waits until the flag is set.
void hold_stream(const Gpu& gpu, std::atomic<bool>& flag);

// What the stand-in's kernels execute during this object's life. A real driver counts nothing.
class Counting {
 public:
  Counting();
  Counting(const Counting&) = delete;
  ~Counting();
  // `kernel` is without "ringlet_".
  StandInCounts of(const std::string& kernel) const;
};

// Whole numbers below 1,000 that differ by rank, round and place.
std::vector<float> terms(int rank, int round, std::size_t count);
std::vector<float> sums(int ranks, int round, std::size_t count);

// Both fail with the words "wrong value", which test_ordering.py looks for.
void expect_values(const std::vector<float>& got, const std::vector<float>& expected);
void expect_nans(std::span<const float> got);

}  // namespace ringlet::test
