// Frames over TCP. A large payload is striped over the link's streams. It is sent from the caller's
// buffer and, where there is a landing, received into it.
#pragma once

#include "transports/transport.hpp"

namespace ringlet::core {

extern const Transport tcp_transport;

// Both ends must have their streams in the same order.
std::unique_ptr<Link> make_tcp_link(std::vector<std::shared_ptr<Stream>> streams,
                                    std::size_t piece_bytes);

}  // namespace ringlet::core
