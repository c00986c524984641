// Keeps a communicator's streams, and what mends them, until the peers' kernels have acknowledged
// all that was sent. A closed socket loses the rest as soon as more input comes, or else after some
// minutes, and the sender has long reported those calls complete.
//
// The process keeps a Linger after its communicator has gone. It waits only when it may be about to
// end: as it destroys its last communicator, or exits. Any earlier, the receiver might be waiting
// for this process in another communicator.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "net/stream.hpp"

namespace ringlet::core {

class Linger {
 public:
  // No wait lasts longer than `timeout`.
  static std::shared_ptr<Linger> make(double timeout);
  explicit Linger(double timeout) : timeout_(timeout) {}

  // Its link finishes the stream as it is destroyed.
  void add(std::shared_ptr<Stream> stream);
  // What must last for as long as any stream does. It is let go of on a thread of the caller's.
  void keep(std::shared_ptr<void> support) noexcept;
  // After a failure nothing is worth waiting for. From any thread.
  void give_up() { given_up_ = true; }

  // ---- For the whole process ----

  // Once a communicator and its links are gone. Blocks if it was the last.
  static void after_destroy();
  // Whether all that was sent on any link is delivered within that time.
  static bool delivered_within(double seconds);
  // Ends the links that are still open, and blocks.
  static void before_exit();

 private:
  static bool wait(double most_seconds, bool for_open_links);
  bool is_settled(bool is_over);

  double timeout_;
  std::atomic<bool> given_up_{false};
  std::mutex mutex_;
  std::shared_ptr<void> support_;
  std::vector<std::shared_ptr<Stream>> streams_;
};

}  // namespace ringlet::core
