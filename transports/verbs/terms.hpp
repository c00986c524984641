// What the ends of a verbs link tell each other to set it up, and the checks of it. Nothing here
// needs libibverbs.
#pragma once

#include <algorithm>

#include "base/settings.hpp"
#include "net/wire.hpp"
#include "transports/verbs/choice.hpp"

namespace ringlet::core::verbs {

struct PortTerms {
  std::uint32_t lid = 0;
  std::uint32_t mtu = 0;        // an ibv_mtu: 1 for 256 bytes, up to 5 for 4096
  std::uint32_t reads = 1;      // that it can have under way on a queue pair, and can serve
  std::uint32_t needs_grh = 0;  // even inside its subnet, as a virtual function may
};

struct QueueTerms {
  static constexpr std::uint32_t largest_number = 0xffffff;

  std::uint32_t first_packet = 0;
  PortTerms port;
  std::array<std::uint32_t, max_queue_pairs> numbers{};

  static QueueTerms read(Reader& reader) {
    const auto terms = reader.get<QueueTerms>();
    Reader::require(std::ranges::max(terms.numbers) <= largest_number &&
                    terms.first_packet <= largest_number && terms.port.lid <= UINT16_MAX &&
                    terms.port.mtu >= 1 && terms.port.mtu <= 5 && terms.port.reads >= 1);
    return terms;
  }
};

struct RemoteRegion {
  std::uint64_t address = 0;
  std::uint64_t key = 0;
};

struct InboxTerms {
  RemoteRegion inline_slots;
  RemoteRegion slots;
};

// An end's first message, each time that the link looks for a route.
struct Introduction {
  std::vector<PortOffer> ports;  // best first
  std::int32_t queue_pairs = 1;  // that it wants; the larger number counts

  std::string encode() const {
    Writer writer;
    writer.put(queue_pairs).put(static_cast<std::int32_t>(ports.size()));
    for (const PortOffer& port : ports)
      writer.put_text(port.name).put_list(port.gids).put(port.place);
    return writer.bytes();
  }
  static Introduction decode(std::string_view bytes) {
    Reader reader(bytes);
    Introduction result{{}, reader.get_between(1, max_queue_pairs)};
    result.ports.resize(reader.get_between(0, 256));
    for (PortOffer& port : result.ports)
      port = {reader.get_text(), reader.get_list<Gid>(), reader.get<FabricPlace>()};
    return result;
  }
};

}  // namespace ringlet::core::verbs
