// What `ringlet status` prints. Each rank listens on a Unix socket whose name starts with its pid,
// and gives a caller of the same user a report on the whole communicator. It reads nothing.
#pragma once

#include "control/inquiry.hpp"

namespace ringlet::core {

std::string status_socket_prefix(int pid);

// Ends only by throwing.
Task<> serve_status(Exchange& exchange, Inquiry& inquiry, const CallSequence& calls);

}  // namespace ringlet::core
