// What only TCP links do: striping, and carrying on over new sockets.
#include <doctest/doctest.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "link_pair.hpp"
#include "transports/tcp/tcp_link.hpp"

using namespace ringlet::core;

TEST_CASE("frames that are too short for every socket still load all sockets alike") {
  constexpr int count = 8;
  constexpr std::size_t bytes = 32 << 10;
  std::vector<std::shared_ptr<Stream>> streams;
  std::vector<Descriptor> far;
  for (int i = 0; i < count; ++i) {
    int ends[2];
    REQUIRE_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    streams.push_back(std::make_shared<Stream>(Descriptor(ends[0])));
    far.emplace_back(ends[1]);
  }
  const auto link = make_tcp_link(streams, test_piece_bytes);
  for (std::uint32_t number = 0; number < count; ++number) {
    REQUIRE(link->has_room(bytes));
    put(*link, {header_of(number, bytes)}, payload_of(number, bytes));
  }
  for (const Descriptor& socket : far) {
    int waiting = 0;
    ioctl(socket.get(), FIONREAD, &waiting);
    CHECK_EQ(waiting / 1024, bytes / 1024);
  }
}

TEST_CASE("frames of a sender that never comes back arrive, though its sockets are cut") {
  const LinkPair pair(tcp_transport, Family::ipv4, {.settings = {.tcp_sockets = 2}, .cuts = true});
  // Until the sockets are full, so that much is unacknowledged, and each home is then overwritten.
  std::uint32_t sent = 0;
  std::vector<std::byte> home;
  for (bool has_left = true; has_left && sent < 64; ++sent) {
    pair.until([&] { return pair.a->has_room(test_piece_bytes); });
    home = payload_of(sent, test_piece_bytes);
    const Ticket ticket = put(*pair.a, {header_of(sent, home.size()), home.data(), true}, home);
    const Deadline deadline = after(0.1);
    while (!(has_left = pair.a->returned(ticket)) && Clock::now() < deadline) continue;
  }
  const int cuts = pair.background->cuts_made();
  while (pair.background->cuts_made() < cuts + 10) sleep_on({}, after(0.01));
  for (std::uint32_t number = 0; number + 1 < sent; ++number) {
    for (const Deadline deadline = after(30); pair.b->receive({}) == nullptr;)
      REQUIRE(Clock::now() < deadline);
    check_frame(*pair.b->receive({}), number, test_piece_bytes);
    CHECK(pair.b->release());
  }
  pair.a->abandon();
}
