#include "net/connection.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <bit>

#include "base/text.hpp"
#include "net/wire.hpp"

namespace ringlet::core {
namespace {

// How long an address has to itself before the next is tried beside it, and how long in all.
constexpr double head_start_seconds = 0.25;
constexpr double connect_seconds = 20;

using Magic = std::array<char, 8>;
constexpr Magic dialer_magic{'r', 'i', 'n', 'g', 'l', 'e', 't', '?'};
constexpr Magic listener_magic{'r', 'i', 'n', 'g', 'l', 'e', 't', '!'};

// The first bytes each way. Every version keeps this form, so that it can name the other's.
struct Greeting {
  Magic magic{};
  std::uint32_t version = protocol_version;
  std::array<std::uint8_t, 8> key{};  // of the listener's identity
  std::array<std::uint8_t, 24> challenge{};
};

Greeting make_greeting(const Magic& magic, std::uint64_t key) {
  Greeting greeting{magic, protocol_version, std::bit_cast<std::array<std::uint8_t, 8>>(key)};
  std::copy_n(Secret::random().bytes.begin(), greeting.challenge.size(),
              greeting.challenge.begin());
  return greeting;
}

Task<Identity> at_once(Identity identity) { co_return identity; }

void check_greeting(const Greeting& greeting, const Magic& magic) {
  if (greeting.magic != magic) fail(RINGLET_ERROR_PEER, "the other end is not Ringlet");
  if (greeting.version != protocol_version) {
    fail(RINGLET_ERROR_MISMATCH, "{} {}, and this one {}", other_version, greeting.version,
         protocol_version);
  }
}

// Covers the prover's greeting first, so that neither end can replay the other's proof.
Secret proof(const Identity& listener, const Greeting& prover, const Greeting& verifier) {
  return listener.secret.derive(Writer().put(prover).put(verifier).put(listener.rank).bytes());
}

void check_proof(const Secret& given, const Secret& expected) {
  if (!(given == expected)) {
    fail(RINGLET_ERROR_MISMATCH,
         "the other end is of another job, or has another RINGLET_SECRET, or is another rank");
  }
}

[[noreturn]] void fail_closed() { fail(RINGLET_ERROR_PEER, "{}", connection_closed); }
[[noreturn]] void fail_silent() { fail(RINGLET_ERROR_PEER, "no answer in time"); }

struct Race {
  std::optional<Connection> winner;
  std::vector<std::string> reasons;
  ringlet_result_t code = RINGLET_ERROR_PEER;
};

Task<> attempt(Reactor& reactor, Race& race, Address address, std::uint16_t port, Identity listener,
               Deadline deadline) {
  try {
    Descriptor socket =
        co_await connect_tcp(reactor, address, port, std::min(deadline, after(connect_seconds)));
    Connection connection =
        co_await Connection::dialed(reactor, std::move(socket), listener, deadline);
    if (!race.winner) race.winner = std::move(connection);
    reactor.notify(&race);
  } catch (...) {
    reactor.notify(&race);  // first, because what follows may run out of memory
    const Error error = current_error();
    if (error.code() != RINGLET_ERROR_PEER) race.code = error.code();
    race.reasons.push_back(fmt::format("{}: {}", with_port(address, port), error.what()));
  }
}

}  // namespace

FindIdentity sole_identity(const Identity& identity) {
  return [identity](std::uint64_t /*key*/) { return at_once(identity); };
}

Task<Connection> Connection::dialed(Reactor& reactor, Descriptor socket, Identity listener,
                                    Deadline deadline) {
  Connection connection(reactor, std::move(socket));
  const Greeting mine = make_greeting(dialer_magic, listener.key);
  Greeting theirs;
  Secret given;
  co_await connection.write(&mine, sizeof mine, deadline);
  co_await connection.read(&theirs, sizeof theirs, deadline);
  check_greeting(theirs, listener_magic);
  co_await connection.read(&given, sizeof given, deadline);
  check_proof(given, proof(listener, theirs, mine));
  const Secret answer = proof(listener, mine, theirs);
  co_await connection.write(&answer, sizeof answer, deadline);
  co_return connection;
}

Task<Connection> Connection::accepted(Reactor& reactor, Descriptor socket, Identity listener,
                                      Deadline deadline) {
  return accepted_as(reactor, std::move(socket), sole_identity(listener), deadline);
}

Task<Connection> Connection::accepted_as(Reactor& reactor, Descriptor socket, FindIdentity find,
                                         Deadline deadline) {
  Connection connection(reactor, std::move(socket));
  const Greeting mine = make_greeting(listener_magic, 0);
  Greeting theirs;
  Secret given;
  co_await connection.read(&theirs, sizeof theirs, deadline);
  if (theirs.magic == dialer_magic && theirs.version != protocol_version)
    co_await connection.write(&mine, sizeof mine, deadline);
  check_greeting(theirs, dialer_magic);
  Task<Identity> finding = find(std::bit_cast<std::uint64_t>(theirs.key));
  if (!finding.await_ready()) deadline = never;  // the delay is not the caller's
  const Identity listener = co_await finding;
  const std::string reply = Writer().put(mine).put(proof(listener, mine, theirs)).bytes();
  co_await connection.write(reply.data(), reply.size(), deadline);
  co_await connection.read(&given, sizeof given, deadline);
  check_proof(given, proof(listener, theirs, mine));
  co_return connection;
}

Task<Connection> Connection::dial(Reactor& reactor, Endpoint endpoint, Identity listener,
                                  Deadline deadline) {
  const std::size_t count = endpoint.addresses.size();
  if (count == 0) fail(RINGLET_ERROR_PEER, "it is on another host and listens on loopback only");
  Race race;
  std::list<Task<>> attempts;
  while (!race.winner && race.reasons.size() < count) {
    if (attempts.size() < count) {
      attempts.push_back(attempt(reactor, race, endpoint.addresses[attempts.size()], endpoint.port,
                                 listener, deadline));
      if (attempts.back().await_ready()) {
        attempts.back().await_resume();  // throws if it could not note its failure
        continue;
      }
    }
    co_await reactor.wait_for(&race, attempts.size() < count ? after(head_start_seconds) : never);
    for (Task<>& each : attempts) {
      if (each.await_ready()) each.await_resume();
    }
  }
  if (!race.winner) throw Error(race.code, join(race.reasons, "; "));
  co_return std::move(*race.winner);
}

Task<> Connection::send(std::string_view message, Deadline deadline) {
  const std::string framed = Writer().put_text(message).bytes();
  co_await write(framed.data(), framed.size(), deadline);
}

void Connection::send_now(std::string_view message) const {
  const std::string framed = Writer().put_text(message).bytes();
  ::send(socket_.get(), framed.data(), framed.size(), MSG_NOSIGNAL);
}

Task<std::string> Connection::receive(Deadline deadline, std::size_t most) {
  std::uint32_t size = 0;
  co_await read(&size, sizeof size, deadline);
  Reader::require(size <= most);
  std::string message(size, '\0');
  co_await read(message.data(), size, deadline);
  co_return message;
}

Task<> Connection::send_file(const Descriptor& file, Deadline deadline) {
  while (true) {
    const Transfer result = send_descriptor(socket_, file);
    if (result == Transfer::done) co_return;
    if (result == Transfer::closed) fail_closed();
    if (Clock::now() >= deadline) fail_silent();
    co_await reactor_->sleep(after(0.005));
  }
}

Task<Descriptor> Connection::receive_file(Deadline deadline) {
  Descriptor file;
  while (true) {
    const Transfer result = receive_descriptor(socket_, file);
    if (result == Transfer::closed) fail_closed();
    if (result == Transfer::done) break;
    co_await wait(POLLIN, deadline);
  }
  Reader::require(static_cast<bool>(file));
  co_return file;
}

Task<> Connection::write(const void* data, std::size_t bytes, Deadline deadline) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count =
        ::send(socket_.get(), static_cast<const char*>(data) + done, bytes - done, MSG_NOSIGNAL);
    if (count >= 0) {
      done += count;
      continue;
    }
    if (is_shortage(errno)) fail_system("write to a socket");
    if (errno != EAGAIN) fail_closed();
    co_await wait(POLLOUT, deadline);
  }
}

Task<> Connection::read(void* data, std::size_t bytes, Deadline deadline) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = recv(socket_.get(), static_cast<char*>(data) + done, bytes - done, 0);
    if (count > 0) {
      done += count;
      continue;
    }
    if (count == 0 || errno == ECONNRESET) fail_closed();
    if (is_shortage(errno)) fail_system("read from a socket");
    if (errno != EAGAIN) fail(RINGLET_ERROR_PEER, "{}", system_reason(errno));
    co_await wait(POLLIN, deadline);
  }
}

Task<> Connection::wait(short events, Deadline deadline) {
  const bool ready = co_await reactor_->ready(socket_.get(), events, deadline);
  if (!ready) fail_silent();
}

}  // namespace ringlet::core
