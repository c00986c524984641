// Keeps a communicator's TCP sockets open until the peers' kernels have acknowledged all that was
// sent. A closed socket loses the rest as soon as more input comes, or else after some minutes, and
// the sender has long reported those calls complete.
//
// The process keeps a Linger after its communicator has gone. It waits only when it may be about to
// end: as it destroys its last communicator, or exits. Any earlier, the receiver might be waiting
// for this process in another communicator.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "base/descriptor.hpp"

namespace ringlet::core {

class Linger {
 public:
  // No wait lasts longer than `timeout`, or than `peer_timeout` for a host that does not answer.
  static std::shared_ptr<Linger> make(double timeout, double peer_timeout);
  Linger(double timeout, double peer_timeout) : timeout_(timeout), peer_timeout_(peer_timeout) {}

  // A link adds its sockets, and hands them over as it is destroyed.
  void add(const Descriptor& socket);
  void retire(Descriptor socket) noexcept;
  // After a failure nothing is worth waiting for. From any thread.
  void give_up() { given_up_ = true; }

  // ---- For the whole process ----

  // Once a communicator and its links are gone. Blocks if it was the last.
  static void after_destroy();
  // Whether all that was sent on any link is delivered within that time.
  static bool delivered_within(double seconds);
  // Closes the links that are still open, and blocks.
  static void before_exit();

 private:
  static bool wait(double most_seconds, bool for_open_links);
  bool is_settled(bool for_open_links);
  void take_open_sockets();

  double timeout_;
  double peer_timeout_;
  std::atomic<bool> given_up_{false};
  std::mutex mutex_;
  std::set<int> in_use_;
  std::vector<Descriptor> retired_;
};

}  // namespace ringlet::core
