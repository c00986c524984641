#include "control/connection_broker.hpp"

#include "control/link_broker.hpp"
#include "control/losses.hpp"

namespace ringlet::core {

void ConnectionBroker::request(int peer, Topic topic) {
  if (peer < context_.roster.rank) return;
  context_.tasks.post([=, this] { return dial(peer, topic); });
}

std::optional<Connection> ConnectionBroker::take(int peer, Topic topic, Reactor& reactor) {
  const std::lock_guard lock(mutex_);
  std::deque<Connection>& waiting = parked_[{peer, topic}];
  if (waiting.empty()) return std::nullopt;
  Connection connection = std::move(waiting.front());
  waiting.pop_front();
  connection.move_to(reactor);
  return connection;
}

void ConnectionBroker::answer(Connection connection, int peer, Reader request) {
  const auto topic =
      static_cast<Topic>(request.get_between(0, static_cast<int>(Topic::offers_down)));
  park(std::move(connection), peer, topic);
}

Task<> ConnectionBroker::dial(int peer, Topic topic) {
  const std::string details = Writer().put(topic).bytes();
  std::string reason;
  try {
    Connection connection = co_await context_.call(peer, context_.roster.shares_host(peer),
                                                   Purpose::handshake, details, never);
    park(std::move(connection), peer, topic);
    co_return;
  } catch (...) {
    if (topic >= Topic::offers_up) co_return;
    if (is_own_fault(current_error())) throw;
    reason = current_error().what();
  }
  co_await context_.reactor.sleep(after(notice_seconds));
  co_await report_unreachable(context_, peer, reason);
}

void ConnectionBroker::park(Connection connection, int peer, Topic topic) {
  const std::lock_guard lock(mutex_);
  parked_[{peer, topic}].push_back(std::move(connection));
}

}  // namespace ringlet::core
