#include "net/connection.hpp"

#include <doctest/doctest.h>
#include <sys/socket.h>

#include "net/wire.hpp"

using namespace ringlet::core;

namespace {

struct Ends {
  Ends() {
    int numbers[2];
    REQUIRE_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, numbers), 0);
    dialer = Descriptor(numbers[0]);
    listener = Descriptor(numbers[1]);
  }

  Reactor reactor;
  Descriptor dialer;
  Descriptor listener;
  Identity identity{Secret::random(), 3};
};

template <typename T>
std::string failure_of(Reactor& reactor, Task<T> task) {
  try {
    reactor.finish(std::move(task));
  } catch (const Error& error) {
    return error.what();
  }
  return "none";
}

}  // namespace

TEST_CASE_FIXTURE(Ends, "two ends that share the secret exchange whole messages, up to a limit") {
  auto accepting = Connection::accepted(reactor, std::move(listener), identity, after(10));
  Connection first =
      reactor.finish(Connection::dialed(reactor, std::move(dialer), identity, after(10)));
  Connection second = reactor.finish(std::move(accepting));
  std::string large(3 << 20, 'x');
  large.back() = 'y';
  const Task<> sending = first.send(large, after(10));
  CHECK(reactor.finish(second.receive(after(10), large.size())) == large);
  second.send_now("too long");
  CHECK_EQ(failure_of(reactor, first.receive(after(10), 7)), "it sent a malformed message");
}

TEST_CASE_FIXTURE(Ends,
                  "a dialer that reaches another job or another rank knows it, and is not let in") {
  Identity wanted = identity;
  SUBCASE("another job") { wanted.secret = Secret::random(); }
  SUBCASE("another rank") { wanted.rank = 4; }
  auto accepting = Connection::accepted(reactor, std::move(listener), identity, after(10));
  CHECK(failure_of(reactor, Connection::dialed(reactor, std::move(dialer), wanted, after(10)))
            .starts_with("the other end is of another job"));
  CHECK_EQ(failure_of(reactor, std::move(accepting)), "the connection closed");
}

TEST_CASE_FIXTURE(Ends, "a stranger is turned away") {
  const std::string junk(200, 'G');
  std::string expected = "the other end is not Ringlet";
  SUBCASE("junk") { send(dialer.get(), junk.data(), junk.size(), 0); }
  SUBCASE("half a greeting") {
    send(dialer.get(), "ringlet?", 8, 0);
    expected = "no answer in time";
  }
  CHECK_EQ(failure_of(reactor,
                      Connection::accepted(reactor, std::move(listener), identity, after(0.05))),
           expected);
}

TEST_CASE("a failure to dial lists each address with its reason") {
  Reactor reactor;
  const Address ipv4 = Address::loopback(Family::ipv4);
  const std::uint16_t port = port_of(listen_tcp({ipv4}, 0));
  const Endpoint closed{{ipv4, Address::loopback(Family::ipv6)}, port};
  CHECK_EQ(failure_of(reactor, Connection::dial(reactor, closed, {}, after(10))),
           fmt::format("127.0.0.1:{0}: Connection refused; [::1]:{0}: Connection refused", port));
}

TEST_CASE("a refusal at a doubtful address shows nothing, but a listener's own word does") {
  Reactor reactor;
  const Address loopback = Address::loopback(Family::ipv4);
  Descriptor listener = listen_tcp({loopback}, 0);
  const Endpoint endpoint{{loopback}, port_of(listener)};
  // The first try fails without an answer, because it is from an address of the other family.
  const DialOptions options{.first = Path{Address::loopback(Family::ipv6), loopback},
                            .doubtful = {loopback}};
  auto dialing = Connection::dial(reactor, endpoint, {}, never, options);
  const FindIdentity nobody = [](std::uint64_t /*key*/) -> Task<Identity> {
    throw Gone("nobody");
    co_return Identity();
  };
  const auto accepting = Connection::accepted_as(
      reactor, reactor.finish(accept_next(reactor, listener)), nobody, never);
  CHECK_THROWS_AS(reactor.finish(std::move(dialing)), Gone);
  listener = {};
  CHECK_THROWS_AS(reactor.finish(Connection::dial(reactor, endpoint, {}, never, options)),
                  Interrupted);
}

TEST_CASE("a message that is shorter than its lengths say is malformed") {
  const std::string bytes = Writer().put(7).put_text("hello").bytes();
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    Reader reader(std::string_view(bytes).substr(0, size));
    CHECK_THROWS_AS((reader.get<int>(), reader.get_text()), Error);
  }
}

TEST_CASE("an address that never answers does not keep a dialer from the next") {
  Reactor reactor;
  const Identity identity{Secret::random()};
  const Descriptor listener = listen_tcp({Address::loopback(Family::ipv4)}, 0);
  const Endpoint endpoint{{resolve("127.0.0.2", Family::ipv4)[0], Address::loopback(Family::ipv4)},
                          port_of(listener)};
  const Descriptor silent = listen_tcp({endpoint.addresses[0]}, endpoint.port);
  auto dialing = Connection::dial(reactor, endpoint, identity, never);
  const auto accepting = Connection::accepted(
      reactor, reactor.finish(accept_next(reactor, listener)), identity, never);
  CHECK(reactor.finish(std::move(dialing)).socket());
}
