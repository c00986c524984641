// Frames over TCP. A large payload is striped over the link's sockets. It is sent from the caller's
// buffer and, where there is a landing, received into it.
#pragma once

#include "transports/transport.hpp"

namespace ringlet::core {

extern const Transport tcp_transport;

// Both ends must have their sockets in the same order.
std::unique_ptr<Link> make_tcp_link(std::vector<Descriptor> sockets, std::size_t piece_bytes,
                                    std::shared_ptr<Linger> linger = nullptr);

}  // namespace ringlet::core
