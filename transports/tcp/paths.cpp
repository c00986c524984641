#include "transports/tcp/paths.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "net/acceptor.hpp"
#include "net/wire.hpp"

namespace ringlet::core {
namespace {

constexpr double proof_seconds = 3;
// One flow seldom gets more: a single core takes its interrupts, and clouds cap it.
constexpr int megabits_per_socket = 25000;
constexpr int most_sockets_by_speed = 4;

// By the dialer's numbers.
using Sockets = std::map<std::int32_t, Connection>;

// Interfaces on different subnets are taken to be routed to each other if they have one name.
bool joins(const Interface& own, const Interface& theirs, bool routed) {
  if (own.is_bridge() || theirs.is_bridge() || own.address.is_loopback() ||
      own.address == theirs.address)
    return false;
  return routed ? own.name == theirs.name && own.address.family() == theirs.address.family()
                : own.shares_subnet(theirs);
}

bool is_first_failure(const Path& path) {
  struct Failed {
    std::mutex mutex;
    std::set<std::string> paths;
  };
  auto& failed = per_process<Failed>();
  const std::lock_guard lock(failed.mutex);
  return failed.paths.insert(path.text()).second;
}

Identity identity_of(const Connection& connection) {
  return {connection.session().derive("sockets"), -1, 0, connection.is_encrypted()};
}

std::vector<Interface> interfaces_for(const Connection& connection, const LinkTerms& terms) {
  if (path_of(connection.socket()).from.is_loopback()) return {};
  std::vector<Interface> interfaces = local_interfaces(*terms.settings);
  std::erase_if(interfaces, [](const Interface& each) {
    return each.is_bridge() || each.address.is_loopback();
  });
  std::vector<std::string> names;
  for (const Interface& each : interfaces) {
    if (std::ranges::count(names, each.name.data()) == 0) names.emplace_back(each.name.data());
  }
  if (names.size() < 2) return interfaces;
  const NicOrder order = terms.nics(names);
  for (Interface& each : interfaces) {
    for (const int index : std::span(order.indices).first(order.own))
      each.is_own |= names[index] == each.name.data() ? 1 : 0;
  }
  return interfaces;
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
    sockets.emplace(number, std::move(connection));
  } catch (const Error& error) {
    log(is_first_failure(path) ? RINGLET_LOG_WARNING : RINGLET_LOG_INFO,
        "a link does without the path {}: {}", path.text(), error.what());
  }
}

// It may outlive the link's set-up, so it shares the sockets.
Task<> accept_one(Connection connection, std::shared_ptr<Sockets> sockets) {
  const std::string label = co_await connection.receive(after(10 * proof_seconds));
  sockets->emplace(Reader(label).get_between(0, max_tcp_sockets - 1), std::move(connection));
}

// One for each socket.
std::vector<Path> plan_sockets(const Connection& connection, const std::vector<Interface>& theirs,
                               const LinkTerms& terms) {
  const Address first = path_of(connection.socket()).from;
  std::vector<RatedPath> paths{{{first, first}, megabits_per_socket}};
  if (!first.is_loopback()) paths = choose_paths(interfaces_for(connection, terms), theirs);
  if (paths.empty()) return {};
  int each = terms.settings->tcp_sockets;
  if (each == 0) each = sockets_for(paths[0].megabits);
  if (each == 1 && paths.size() == 1 && paths[0].from == first) return {};
  std::vector<Path> sockets(std::min<std::size_t>(each * paths.size(), max_tcp_sockets));
  for (std::size_t i = 0; i < sockets.size(); ++i) sockets[i] = paths[i % paths.size()];
  return sockets;
}

Task<Sockets> as_dialer(Connection& connection, LinkTerms terms) {
  const std::string offer = co_await connection.receive(terms.deadline);
  const std::vector<Path> paths =
      plan_sockets(connection, Reader(offer).get_list<Interface>(), terms);
  const Identity identity = identity_of(connection);
  const std::string request = paths.empty() ? "" : Writer().put(paths[0].to).bytes();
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
  const std::string offer = Writer().put_list(interfaces_for(connection, terms)).bytes();
  co_await connection.send(offer, terms.deadline);
  const std::string request = co_await connection.receive(terms.deadline);
  Sockets chosen;
  if (request.empty()) co_return chosen;

  const Identity identity = identity_of(connection);
  std::vector<Address> where(1, Reader(request).get<Address>());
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
  const Deadline deadline = after(proof_seconds);
  for (const std::int32_t number : numbers) {
    while (!arrived->contains(number)) {
      if (Clock::now() >= deadline) throw Interrupted("one of the link's sockets did not arrive");
      co_await connection.reactor().sleep(after(0.001));
    }
    chosen.insert(arrived->extract(number));
  }
  co_return chosen;
}

}  // namespace

std::vector<RatedPath> choose_paths(const std::vector<Interface>& own,
                                    const std::vector<Interface>& theirs) {
  std::vector<std::pair<const Interface*, const Interface*>> pairs;
  for (const bool routed : {false, true}) {
    for (const Interface& from : own) {
      for (const Interface& to : theirs) {
        if (joins(from, to, routed)) pairs.emplace_back(&from, &to);
      }
    }
  }
  const auto merit = [](const auto& pair) {
    const auto [from, to] = pair;
    return std::tuple(std::min(from->megabits, to->megabits), from->is_own != 0 && to->is_own != 0,
                      from->is_own != 0, to->is_own != 0);
  };
  std::ranges::stable_sort(pairs, std::greater(), merit);
  std::vector<RatedPath> paths;
  std::set<std::array<char, 16>> taken[2];
  for (const auto& pair : pairs) {
    const auto [from, to] = pair;
    if (merit(pair) != merit(pairs[0])) break;
    if (taken[1].contains(to->name) || !taken[0].insert(from->name).second) continue;
    taken[1].insert(to->name);
    paths.push_back({{from->address, to->address}, std::get<0>(merit(pair))});
  }
  return paths;
}

// A NIC that reports no speed is a cloud's, which caps each flow far below its rate.
int sockets_for(int megabits) {
  return megabits == 0 ? most_sockets_by_speed
                       : std::clamp(megabits / megabits_per_socket, 1, most_sockets_by_speed);
}

Task<std::vector<Connection>> open_connections(Connection connection, LinkTerms terms) {
  Task<Sockets> agreement =
      terms.dialed ? as_dialer(connection, terms) : as_listener(connection, terms);
  Sockets numbered = co_await agreement;
  std::vector<Connection> connections;
  for (auto& [number, each] : numbered) connections.push_back(std::move(each));
  if (connections.empty()) connections.push_back(std::move(connection));
  co_return connections;
}

}  // namespace ringlet::core
