// The module's entry point, and the handshake that finds a path between two ports.
#include "base/module.hpp"

#include "base/text.hpp"
#include "net/wire.hpp"
#include "transports/out_of_band.hpp"
#include "transports/verbs/verbs_link.hpp"

namespace ringlet::core::verbs {
namespace {

constexpr std::size_t most_paths = 4;
// Long enough for a lost packet to be sent again, twice.
constexpr double path_seconds = 3;

using Work = std::function<std::string()>;

// Sends a notice and waits for the peer's NIC to acknowledge it. Gives the reason if it does not.
Task<std::optional<std::string>> test_path(Reactor& reactor, QueuePair& queue) {
  const RequestNumber request = queue.notify(0, true);
  const Deadline deadline = after(path_seconds);
  while (true) {
    queue.arm();
    queue.poll();
    if (queue.completed(request)) co_return std::nullopt;
    if (queue.failed()) co_return queue.failure();
    if (Clock::now() >= deadline) co_return "no answer in time";
    co_await reactor.ready(queue.events(), POLLIN, deadline);
    queue.clear();
  }
}

// Both ends succeed, or both throw.
Task<std::unique_ptr<QueuePair>> try_path(Reactor& reactor, Connection& connection,
                                          const Port& port, Gid mine, Gid theirs,
                                          Deadline deadline) {
  std::unique_ptr<QueuePair> queue;
  const Work create = [&] {
    queue = std::make_unique<QueuePair>(port);
    return Writer().put(queue->terms()).bytes();
  };
  const std::string peer = co_await swap_results(connection, create, deadline);
  const Work connect = [&] {
    queue->connect(mine, theirs, QueueTerms::decode(peer));
    return "";
  };
  co_await swap_results(connection, connect, deadline);
  const std::optional<std::string> reason = co_await test_path(reactor, *queue);
  const Work judge = [&] {
    if (reason) fail(RINGLET_ERROR_PEER, "{}", *reason);
    return "";
  };
  co_await swap_results(connection, judge, deadline);
  co_return queue;
}

class VerbsProvider final : public Provider {
 public:
  explicit VerbsProvider(std::vector<Port> ports) : ports_(std::move(ports)) {}

  Task<std::unique_ptr<Link>> establish(Reactor& reactor, Connection connection,
                                        LinkTerms terms) override {
    const Port& port = ports_[static_cast<std::size_t>(terms.rail) % ports_.size()];
    LinkParts parts;
    const Work prepare = [&] {
      parts.boxes = std::make_unique<Boxes>(*port.nic, terms.piece_bytes);
      return Introduction{parts.boxes->terms(), port.gids, port.name()}.encode();
    };
    const std::string answer = co_await swap_results(connection, prepare, terms.deadline);
    const Introduction peer = Introduction::decode(answer);
    parts.peer = peer.inbox;

    auto paths = terms.dialed ? pair_up(port.gids, peer.gids) : pair_up(peer.gids, port.gids);
    paths.resize(std::min(paths.size(), most_paths));
    std::vector<std::string> reasons;
    for (const std::pair<Gid, Gid>& path : paths) {
      parts.gid = terms.dialed ? path.first : path.second;
      const Gid& target = terms.dialed ? path.second : path.first;
      try {
        parts.queue =
            co_await try_path(reactor, connection, port, parts.gid, target, terms.deadline);
        co_return make_link(std::move(parts), connection.take_socket());
      } catch (const Error& error) {
        if (!parts.boxes || error.code() == RINGLET_ERROR_OUT_OF_MEMORY) throw;
        reasons.push_back(
            fmt::format("{} to {}: {}", parts.gid.text(), target.text(), error.what()));
      }
    }
    fail(RINGLET_ERROR_PEER, "{} does not reach the peer's {} ({})", port.name(), peer.port,
         paths.empty() ? "they have no kind of GID in common" : join(reasons, "; "));
  }

 private:
  std::vector<Port> ports_;
};

class VerbsModule final : public TransportModule {
 public:
  std::unique_ptr<Provider> open(const Settings& settings, ModuleServices& services) override {
    prepare_for_fork();
    return std::make_unique<VerbsProvider>(find_ports(settings, services, nics_[getpid()]));
  }

 private:
  std::map<pid_t, OpenNics> nics_;  // a forked child opens its own
};

TransportModule* the_module() {
  static auto* const instance = new VerbsModule;
  return instance;
}

}  // namespace
}  // namespace ringlet::core::verbs

RINGLET_MODULE(ringlet::core::verbs::the_module)
