// The Link that a rank uses: a link's Frames, under their lock.
#pragma once

#include "transports/verbs/frames.hpp"

namespace ringlet::core::verbs {

// `channel` is finished when the link is destroyed, which tells the peer.
std::unique_ptr<Link> make_link(std::shared_ptr<Frames> frames, std::shared_ptr<Stream> channel);

}  // namespace ringlet::core::verbs
