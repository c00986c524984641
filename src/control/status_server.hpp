// What `ringlet status` prints. A process listens on a Unix socket whose name starts with its pid,
// and gives a caller of the same user a report on each of its communicators. It reads nothing.
#pragma once

#include "control/inquiry.hpp"

namespace ringlet::core {

class ControlThread;

std::string status_socket_prefix(int pid);

// Asks every rank of one communicator.
Task<std::string> compose_status(ControlContext& context, Inquiry& inquiry,
                                 const CallSequence& calls);

// Runs until it is cancelled.
Task<> serve_status(ControlThread& thread, const Descriptor& listener);

}  // namespace ringlet::core
