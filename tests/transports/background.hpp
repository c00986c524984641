// What a process's control thread does for its links, for tests that have no communicator.
#pragma once

#include <atomic>
#include <thread>

#include "net/acceptor.hpp"
#include "net/mender.hpp"

namespace ringlet::core {

class Background {
 public:
  explicit Background(const Address& address);
  ~Background();

  // Before start, this is also the reactor on which the links are made.
  Reactor reactor;
  // Each end's, as a communicator's is. The dialer's is the first.
  const Doorbell doorbells[2];

  std::shared_ptr<Stream> keep(Connection connection, std::function<void()> on_change);
  // With `cuts`, it breaks some stream's socket every few milliseconds.
  void start(bool cuts);
  int cuts_made() const { return cuts_made_; }

 private:
  Task<> cut_sockets();

  Endpoint endpoint_;
  Descriptor listener_;
  Mender mender_{reactor};
  std::vector<std::shared_ptr<Stream>> streams_;
  std::atomic<int> cuts_made_{0};
  std::thread thread_;
};

}  // namespace ringlet::core
