// A rank's place on its process's control thread, and the peer info that tells others how to reach
// it. The sockets listen before the peer info is sent, so a peer that has it can connect at once.
// Such a caller waits until the rank has its roster.
#pragma once

#include <memory>

#include "control/roster.hpp"

namespace ringlet::core {

class ControlThread;
struct Listener;

class Presence {
 public:
  // It listens nowhere.
  static Presence alone(const Settings& settings);
  static Presence listening(const Settings& settings);
  Presence(Presence&&) = default;
  ~Presence();

  ControlThread& thread() const { return *thread_; }

  PeerInfo info;

 private:
  Presence() = default;

  std::shared_ptr<ControlThread> thread_;
  std::shared_ptr<Listener> tcp_;
  std::shared_ptr<Listener> local_;
};

}  // namespace ringlet::core
