// Keeps a communicator's TCP sockets open until the peers' kernels have acknowledged all that was
// sent. A closed socket loses the rest as soon as more input comes, or else after some minutes, and
// the sender has long reported those calls complete.
//
// A process that exits with status 0 waits in the same way, for the links that are still open.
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
  // No wait lasts longer than `seconds`.
  static std::shared_ptr<Linger> make(double seconds);
  explicit Linger(double seconds) : seconds_(seconds) {}

  // A link adds its sockets, and hands them over as it is destroyed.
  void add(const Descriptor& socket);
  void retire(Descriptor socket) noexcept;
  // Blocks, once the links are destroyed.
  void wait() noexcept;
  // After a failure or a death nothing is worth waiting for. From any thread.
  void give_up() { given_up_ = true; }

 private:
  bool all_delivered();

  double seconds_;
  std::atomic<bool> given_up_{false};
  std::mutex mutex_;
  std::set<int> in_use_;
  std::vector<Descriptor> retired_;
};

}  // namespace ringlet::core
