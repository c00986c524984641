#include "control/link_broker.hpp"

#include "base/log.hpp"
#include "base/text.hpp"

namespace ringlet::core {
namespace {

constexpr std::string_view go_ahead = "go";
constexpr double retry_seconds = 0.02;

}  // namespace

LinkBroker::LinkBroker(Exchange& exchange, std::vector<const Transport*> transports,
                       const LinkTerms& terms)
    : exchange_(exchange), transports_(std::move(transports)), terms_(terms) {}

// A host's ranks take its NICs in turn, and so do a rank's channels.
LinkTerms LinkBroker::terms_for(LinkKey key, bool dialed) const {
  LinkTerms terms = terms_;
  terms.dialed = dialed;
  terms.rail += key.channel;
  return terms;
}

void LinkBroker::request(LinkKey key) {
  exchange_.reactor.post([this, key] { exchange_.reactor.spawn(obtain(key)); });
}

std::vector<std::pair<LinkKey, std::unique_ptr<Link>>> LinkBroker::take_news() {
  const std::lock_guard lock(mutex_);
  has_news_ = false;
  return std::exchange(news_, {});
}

std::unique_ptr<Link> LinkBroker::take_for_proxy(LinkKey key) {
  const std::lock_guard lock(mutex_);
  return std::move(for_proxy_[key]);
}

const char* LinkBroker::transport_to(int peer, std::optional<int> channel) const {
  const std::lock_guard lock(mutex_);
  const auto found = transport_names_.lower_bound({peer, channel.value_or(0)});
  const bool exists = found != transport_names_.end() &&
                      found->first <= LinkKey{peer, channel.value_or(channel_count - 1)};
  return exists ? found->second : "";
}

// Nothing here has a deadline of its own. The call that waits for the link has one.
Task<> LinkBroker::obtain(LinkKey key) {
  State& state = states_[key];
  while (!state.made && !exchange_.errors.failed()) {
    std::string reasons;
    if (state.answering == 0) {
      state.dialing = true;
      reasons = co_await dial(key);
      state.dialing = false;
    }
    co_await exchange_.reactor.sleep(after(reasons.empty() ? retry_seconds : notice_seconds));
    // The peer may have made the link from its end, used it and left.
    if (reasons.empty() || state.made || state.answering > 0) continue;
    exchange_.errors.fail_unreachable(key.peer, reasons);
  }
}

Task<std::string> LinkBroker::dial(LinkKey key) {
  const LinkTerms terms = terms_for(key, true);
  std::vector<std::string> reasons;
  for (const Transport* transport : transports_) {
    if (transport->local && !exchange_.roster.shares_host(key.peer)) continue;
    if (!exchange_.roster.peers[key.peer].offer.has(*transport)) continue;
    try {
      const std::string details = Writer().put(key.channel).put_text(transport->name).bytes();
      Connection connection =
          co_await exchange_.call(key.peer, transport->local, Purpose::link, details, never);
      const std::string reply = co_await connection.receive(never);
      if (reply != go_ahead) co_return "";
      auto link = co_await open_link(exchange_.reactor, *transport, std::move(connection), terms);
      if (!reasons.empty()) {
        log(RINGLET_LOG_WARNING, "rank {} falls back to {} for rank {}, after {}",
            exchange_.roster.rank, transport->name, key.peer, join(reasons, "; "));
      }
      deliver(key, *transport, std::move(link));
      co_return "";
    } catch (...) {
      reasons.push_back(fmt::format("{}: {}", transport->name, current_error().what()));
    }
  }
  co_return join(reasons, "; ");
}

Task<> LinkBroker::answer(Connection connection, int peer, Reader request) {
  const LinkKey key{peer, request.get_between(0, proxy_channel(max_proxy_channels - 1))};
  const std::string name = request.get_text();
  const auto transport = std::find_if(transports_.begin(), transports_.end(),
                                      [&](const Transport* known) { return known->name == name; });
  Reader::require(transport != transports_.end());
  State& state = states_[key];
  if (state.made || (state.dialing && exchange_.roster.rank < peer)) {
    co_await connection.send("crossed", never);
    co_return;
  }
  const LinkTerms terms = terms_for(key, false);
  ++state.answering;
  try {
    co_await connection.send(go_ahead, never);
    auto link = co_await open_link(exchange_.reactor, **transport, std::move(connection), terms);
    deliver(key, **transport, std::move(link));
  } catch (...) {
    const Error error = current_error();
    log(error.code() == RINGLET_ERROR_PEER ? RINGLET_LOG_INFO : RINGLET_LOG_WARNING,
        "rank {} could not accept a link from rank {} over {}: {}", exchange_.roster.rank, peer,
        name, error.what());
  }
  --state.answering;
}

void LinkBroker::deliver(LinkKey key, const Transport& transport, std::unique_ptr<Link> link) {
  states_[key].made = true;
  const std::string route = link->route();
  log(RINGLET_LOG_INFO, "rank {} is linked to rank {} over {}{}, on channel {}",
      exchange_.roster.rank, key.peer, transport.name, route.empty() ? "" : " (" + route + ")",
      key.channel);
  const std::lock_guard lock(mutex_);
  transport_names_[key] = transport.name;
  if (key.channel >= channel_count) {
    for_proxy_[key] = std::move(link);
    return;
  }
  news_.emplace_back(key, std::move(link));
  has_news_ = true;
  exchange_.doorbell.ring();
}

}  // namespace ringlet::core
