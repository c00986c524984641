// What the kernel knows of a TCP connection, and when it gives one up.
#pragma once

#include <cstdint>

#include "base/descriptor.hpp"

namespace ringlet::core {

struct SocketState {
  bool is_closed = false;
  // Several packets in a row got no answer. A receiver that is merely late has a full window, but
  // its kernel still answers.
  bool is_unanswered = false;
  double silent_seconds = 0;  // since the other host last sent anything
};

SocketState inspect(const Descriptor& socket);
// Of those that the socket has taken. A FIN counts as one.
std::uint64_t unacknowledged_bytes(const Descriptor& socket);
// Takes the error that broke the socket, or 0 if another call has had it.
int pending_error(const Descriptor& socket);

// Makes a socket fail once the other host has been silent that long. A stopped process's kernel
// still answers. It does not suit a socket whose reader may leave the window full.
void fail_after_silence(const Descriptor& socket, double seconds);
// Makes only an idle socket fail, after a third of `seconds` or so, and at least 3.
void probe_when_idle(const Descriptor& socket, double seconds);
// So that what it has yet to send is dropped.
void reset_on_close(const Descriptor& socket);

}  // namespace ringlet::core
