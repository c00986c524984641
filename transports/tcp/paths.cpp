#include "transports/tcp/paths.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/log.hpp"
#include "net/acceptor.hpp"
#include "net/wire.hpp"

namespace ringlet::core {
namespace {

constexpr double proof_seconds = 3;
// One flow seldom gets more: a single core takes its interrupts, and clouds cap it.
constexpr int megabits_per_socket = 25000;
constexpr int most_sockets_by_speed = 4;

// By the dialer's numbers.
using Sockets = std::map<std::int32_t, Descriptor>;

// Interfaces on different subnets are taken to be routed to each other if they have one name.
bool joins(const Interface& own, const Interface& theirs, bool routed) {
  if (own.is_bridge() || theirs.is_bridge() || own.address.is_loopback() ||
      own.address == theirs.address)
    return false;
  return routed ? own.name == theirs.name && own.address.family() == theirs.address.family()
                : own.shares_subnet(theirs);
}

Task<> dial_one(Reactor& reactor, Path path, std::uint16_t port, Identity listener,
                std::int32_t number, Sockets& sockets) {
  const Deadline deadline = after(proof_seconds);
  const std::string label = Writer().put(number).bytes();
  try {
    Descriptor socket = co_await connect_tcp(reactor, path.to, port, deadline, path.from);
    Connection connection =
        co_await Connection::dialed(reactor, std::move(socket), listener, deadline);
    co_await connection.send(label, deadline);
    sockets[number] = connection.take_socket();
  } catch (const Error& error) {
    log(RINGLET_LOG_INFO, "a link does without the path from {} to {}: {}", path.from.text(),
        path.to.text(), error.what());
  }
}

// It may outlive the link's set-up, so it shares the sockets.
Task<> accept_one(Connection connection, std::shared_ptr<Sockets> sockets) {
  const std::string label = co_await connection.receive(after(10 * proof_seconds));
  (*sockets)[Reader(label).get_between(0, max_tcp_sockets - 1)] = connection.take_socket();
}

// One for each socket.
std::vector<Path> plan_sockets(const Connection& connection, const std::vector<Interface>& theirs,
                               const LinkTerms& terms) {
  const Address first = address_of(connection.socket());
  std::vector<Path> paths{{first, first}};
  if (!first.is_loopback())
    paths = choose_paths(local_interfaces(*terms.settings), theirs, terms.numa_node);
  if (paths.empty()) return {};
  int each = terms.settings->tcp_sockets;
  if (each == 0)
    each = std::clamp(paths[0].megabits / megabits_per_socket, 1, most_sockets_by_speed);
  if (each == 1 && paths.size() == 1 && paths[0].from == first) return {};
  std::vector<Path> sockets(std::min<std::size_t>(each * paths.size(), max_tcp_sockets));
  for (std::size_t i = 0; i < sockets.size(); ++i) sockets[i] = paths[i % paths.size()];
  return sockets;
}

Task<Sockets> as_dialer(Connection& connection, LinkTerms terms) {
  const std::string offer = co_await connection.receive(terms.deadline);
  const std::vector<Path> paths =
      plan_sockets(connection, Reader(offer).get_list<Interface>(), terms);
  const Identity identity{Secret::random()};
  const std::string request =
      paths.empty() ? "" : Writer().put(identity.secret).put(paths[0].to).bytes();
  co_await connection.send(request, terms.deadline);
  Sockets sockets;
  if (paths.empty()) co_return sockets;

  const std::string reply = co_await connection.receive(terms.deadline);
  const auto port = Reader(reply).get<std::uint16_t>();
  std::list<Task<>> calls;
  for (const Path& path : paths)
    calls.push_back(
        dial_one(connection.reactor(), path, port, identity, std::ssize(calls), sockets));
  for (Task<>& call : calls) co_await call;
  std::vector<std::int32_t> numbers;
  numbers.reserve(sockets.size());
  for (const auto& [number, socket] : sockets) numbers.push_back(number);
  const std::string verdict = Writer().put_list(numbers).bytes();
  co_await connection.send(verdict, terms.deadline);
  co_return sockets;
}

Task<Sockets> as_listener(Connection& connection, LinkTerms terms) {
  std::vector<Interface> own;
  if (!address_of(connection.socket()).is_loopback()) own = local_interfaces(*terms.settings);
  const std::string offer = Writer().put_list(own).bytes();
  co_await connection.send(offer, terms.deadline);
  const std::string request = co_await connection.receive(terms.deadline);
  Sockets chosen;
  if (request.empty()) co_return chosen;

  Reader reader(request);
  const Identity identity{reader.get<Secret>()};
  std::vector<Address> where(1, reader.get<Address>());
  if (!where[0].is_loopback()) where.clear();
  const Descriptor listener = listen_tcp(where, 0);
  const auto arrived = std::make_shared<Sockets>();
  Reactor& reactor = connection.reactor();
  const Admission admission{sole_identity(identity), [&reactor, arrived](Caller caller) {
                              reactor.spawn(accept_one(std::move(caller.connection), arrived));
                            }};
  const Task<> accepting = accept_connections(reactor, listener, admission);
  const std::string reply = Writer().put(port_of(listener)).bytes();
  co_await connection.send(reply, terms.deadline);
  const std::string verdict = co_await connection.receive(terms.deadline);
  const std::vector<std::int32_t> numbers = Reader(verdict).get_list<std::int32_t>();
  const Deadline deadline = after(10 * proof_seconds);
  for (const std::int32_t number : numbers) {
    while (!arrived->contains(number)) {
      if (Clock::now() >= deadline)
        fail(RINGLET_ERROR_PEER, "one of the link's sockets did not arrive");
      co_await connection.reactor().sleep(after(0.001));
    }
    chosen.insert(arrived->extract(number));
  }
  co_return chosen;
}

}  // namespace

std::vector<Path> choose_paths(const std::vector<Interface>& own,
                               const std::vector<Interface>& theirs, int numa_node) {
  std::vector<Path> paths;
  std::vector<Path> near;
  std::set<std::array<char, 16>> taken[2];
  for (const bool routed : {false, true}) {
    for (const Interface& from : own) {
      const auto to = std::ranges::find_if(theirs, [&](const Interface& other) {
        return !taken[1].contains(other.name) && joins(from, other, routed);
      });
      if (to == theirs.end() || !taken[0].insert(from.name).second) continue;
      taken[1].insert(to->name);
      paths.push_back({from.address, to->address, std::min(from.megabits, to->megabits)});
      if (numa_node >= 0 && from.numa_node == numa_node) near.push_back(paths.back());
    }
  }
  int fastest = 0;
  for (const Path& path : paths) fastest = std::max(fastest, path.megabits);
  for (auto* list : {&paths, &near})
    std::erase_if(*list, [&](const Path& path) { return path.megabits < fastest; });
  return near.empty() ? paths : near;
}

Task<std::vector<Descriptor>> open_sockets(Connection connection, LinkTerms terms) {
  Task<Sockets> agreement =
      terms.dialed ? as_dialer(connection, terms) : as_listener(connection, terms);
  Sockets numbered = co_await agreement;
  std::vector<Descriptor> sockets;
  for (auto& [number, socket] : numbered) sockets.push_back(std::move(socket));
  if (sockets.empty()) sockets.push_back(connection.take_socket());
  co_return sockets;
}

}  // namespace ringlet::core
