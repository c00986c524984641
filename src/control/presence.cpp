#include "control/presence.hpp"

#include <unistd.h>

#include "control/control_thread.hpp"
#include "net/interfaces.hpp"

namespace ringlet::core {

Presence Presence::alone(const Settings& settings) {
  Presence presence;
  presence.info.host_name = host_name();
  presence.info.pid = getpid();
  presence.info.settings = settings.shared_part();
  presence.info.key = random_key();
  presence.info.peer_timeout = settings.peer_timeout;
  presence.info.encrypts = settings.encrypt;
  presence.thread_ = ControlThread::share();
  return presence;
}

Presence Presence::listening(const Settings& settings) {
  Presence presence = alone(settings);
  PeerInfo& info = presence.info;
  info.placement = probe_placement();
  info.offer = Offer::of(settings);
  const std::vector<Interface> interfaces = local_interfaces(settings);
  for (const Interface& interface : interfaces)
    info.endpoint.addresses.push_back(interface.address);
  info.megabits = total_megabits(interfaces);
  {
    ControlThread& thread = presence.thread();
    const Reactor::Pause pause(thread.reactor);
    presence.tcp_ = thread.tcp_listener(info.endpoint.addresses);
    presence.local_ = thread.local_listener();
    thread.expect(info.key);
  }
  info.endpoint.port = port_of(presence.tcp_->socket);
  info.local_name = presence.local_->name;
  return presence;
}

Presence::~Presence() {
  if (!thread_) return;
  const Reactor::Pause pause(thread_->reactor);
  thread_->remove(info.key);
  tcp_.reset();
  local_.reset();
}

}  // namespace ringlet::core
