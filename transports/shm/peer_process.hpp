// What all shared-memory links to one process have in common, so that a link needs no descriptor of
// its own: that process's heap, a pipe that shows its end, and a socket to wake its threads.
#pragma once

#include <atomic>
#include <memory>

#include "net/connection.hpp"

namespace ringlet::core::shm {

class PeerProcess {
 public:
  // Both ends of the connection call this. It gives the same object as long as any link holds it.
  static Task<std::shared_ptr<PeerProcess>> meet(Connection& connection, bool dialed,
                                                 Deadline deadline);
  PeerProcess(Descriptor exit_pipe, Descriptor heap, pid_t id);

  const Descriptor& heap() const { return heap_; }
  // It hangs up when the process ends.
  const Descriptor& exit_pipe() const { return exit_pipe_; }
  // As of the last call of check_all.
  bool has_ended() const { return ended_.load(); }
  static void check_all();
  // Makes this process look ended to all its peers.
  static void announce_exit();

  // Copies from that process's memory. False if the system does not allow it, or that has ended.
  bool read(std::uint64_t address, std::span<std::byte> place) const;

  // Wakes the thread whose Sleeper has that address, if it still exists.
  void wake(std::uint64_t address) const;

 private:
  Descriptor exit_pipe_;
  Descriptor heap_;
  Descriptor socket_;
  pid_t id_;  // 0 if this process cannot see it
  std::atomic<bool> ended_{false};
};

// Where one thread sleeps on shared-memory links, however many. It has a datagram socket with a
// random name. Anyone on the host can send to that, which only makes the thread look again.
class Sleeper {
 public:
  // Made at the first call, and destroyed with the thread.
  static Sleeper& of_this_thread();
  Sleeper();

  std::uint64_t address() const { return address_; }
  // From now on the end of that process wakes this thread.
  void watch(const PeerProcess& peer) const;
  // It is ready after a wake-up, until `clear`.
  pollfd arm();
  void clear();

 private:
  std::uint64_t address_;
  Descriptor socket_;
  Descriptor events_;
  std::uint32_t forks_;
  bool armed_ = false;  // so that it is cleared once, and not once for each link
};

}  // namespace ringlet::core::shm
