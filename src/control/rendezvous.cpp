// A rank's side of the rendezvous.
#include "control/rendezvous.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "base/running_time.hpp"
#include "control/notice.hpp"
#include "control/relay.hpp"
#include "net/connection.hpp"
#include "net/wire.hpp"

namespace ringlet::core {
namespace {

// How much longer than its timeout a rank waits for the root to say who is missing.
constexpr double verdict_seconds = 2;
constexpr double tick_seconds = 0.05;
// How often the root's name is looked up while the root cannot be reached.
constexpr double lookup_seconds = 1;
// A rank that has not reached the root after this long says why, and goes on trying.
constexpr double warning_seconds = 10;
constexpr double attach_seconds = 20;
constexpr std::string_view id_advice = " (an id serves once, and only while its maker lives)";

// The connection to the root, or to the rank that relays for it, and how an error names that.
struct Root {
  Connection connection;
  std::string name;
  std::vector<int> ranks;
};

std::string body_or_throw(std::string_view answer) {
  Reader reader(answer);
  const std::string fault = reader.get_text();
  if (!fault.empty()) throw Error(Notice::decode(fault, RINGLET_MAX_RANKS).error);
  return reader.get_text();
}

Task<Root> dial_root(Reactor& reactor, const Meeting& meeting, int rank, Deadline deadline) {
  const Identity identity{meeting.secret, -1, applicant_key(rank), meeting.encrypted};
  std::optional<Connection> connection;
  if (meeting.local_name.empty()) {
    connection = co_await Connection::dial(reactor, meeting.root, identity, deadline);
  } else {
    Descriptor socket = co_await connect_local(reactor, meeting.local_name, deadline);
    connection = co_await Connection::dialed(reactor, std::move(socket), identity, deadline);
  }
  const std::string introduction = co_await connection->receive(deadline);
  Root root{std::move(*connection), body_or_throw(introduction)};
  if (root.name.starts_with("rank 0")) root.ranks.push_back(0);
  co_return root;
}

// Whether waiting could not help. From another host, a refusal may be a proxy's or a firewall's.
bool is_final(const Meeting& meeting, const Error& error) {
  if (error.code() != RINGLET_ERROR_PEER) return true;
  if (meeting.root_may_be_late) return false;
  return dynamic_cast<const Gone*>(&error) != nullptr &&
         (meeting.root_is_here || meeting.root.addresses.empty());
}

Task<Root> reach_root(Reactor& reactor, Meeting& meeting, const Applicant& applicant) {
  const int rank = applicant.rank;
  const Deadline deadline = applicant.deadline;
  std::string reason;
  Deadline next_lookup = after(lookup_seconds);
  Deadline warning = after(warning_seconds);
  for (double pause = 0.002;; pause = std::min(2 * pause, 0.25)) {
    try {
      const bool is_due = meeting.root.addresses.empty() || Clock::now() >= next_lookup;
      if (!meeting.root_name.empty() && is_due) {
        next_lookup = after(lookup_seconds);
        meeting.resolve_root();
      }
      Root root = co_await dial_root(reactor, meeting, rank, deadline + time_suspended());
      co_return root;
    } catch (const Error& error) {
      if (is_own_fault(error) || !error.ranks().empty()) throw;  // the latter is the root's answer
      // An attempt that the deadline cut short says less than the one before.
      if (reason.empty() || running_now() < deadline)
        reason = (meeting.local_name.empty() ? "" : meeting.place() + ": ") + error.what();
      if (is_final(meeting, error)) {
        const bool root_is_gone = error.code() == RINGLET_ERROR_PEER && meeting.root_is_rank_0;
        throw Error(error.code(),
                    fmt::format("rank {} cannot join the set-up at {}{}", rank, reason,
                                meeting.root_may_be_late ? "" : id_advice),
                    std::vector(root_is_gone ? 1 : 0, 0));
      }
    }
    // An id's root was there, so it has gone for the same reason.
    if (!meeting.root_may_be_late && applicant.reason_to_withdraw) {
      if (const std::optional<Error> known = applicant.reason_to_withdraw()) throw Error(*known);
    }
    // A root that is merely late is normal, unlike a name that is unknown or an id that is refused.
    if (Clock::now() >= warning && meeting.local_name.empty() &&
        (meeting.root.addresses.empty() || !meeting.root_may_be_late)) {
      warning = never;
      log(RINGLET_LOG_WARNING, "rank {} keeps trying to join the set-up at {}", rank, reason);
    }
    co_await reactor.sleep(after(pause));
    if (running_now() >= deadline) {
      throw Error(RINGLET_ERROR_TIMEOUT,
                  fmt::format("set-up timed out: rank {} cannot reach rank 0 at {}{}", rank, reason,
                              meeting.root_may_be_late ? "" : id_advice),
                  std::vector(meeting.root_is_rank_0 && !meeting.root_may_be_late ? 1 : 0, 0));
    }
  }
}

// Machines cloned from one snapshot claim one identity. A random name on a Unix socket cannot be
// mistaken, so a rank's host is named by the lowest rank whose socket it can reach.
std::int32_t first_on_this_host(const Roster& roster) {
  for (int other = 0; other < roster.rank; ++other) {
    if (roster.shares_host(other) && listens_locally(roster.peers[other].local_name)) return other;
  }
  return roster.rank;
}

std::string withdrawal_for(const Error& reason) {
  return Writer().put(withdrawal).put_text(Notice{Notice::Kind::failure, reason}.encode()).bytes();
}

// Tells the root why this rank gives up. It then waits for the root to finish, because the root may
// be in this process, which may be about to exit.
Task<> withdraw(Connection& connection, Error reason) {
  const Deadline deadline = after(2 * root_linger_seconds);
  connection.send_now(withdrawal_for(reason));
  co_await connection.reactor().ready(connection.socket().get(), POLLRDHUP, deadline);
}

// A rank's exchanges with the root, once it has reached it.
class Application {
 public:
  Application(Root root, const Meeting& meeting, Applicant& applicant, const PeerInfo& info)
      : reactor_(root.connection.reactor()),
        root_(std::move(root)),
        meeting_(meeting),
        applicant_(applicant),
        info_(info) {}

  Roster run() {
    try {
      return exchange_infos();
    } catch (...) {
      const Error error = current_error();
      const bool is_own = is_own_fault(error);
      const Error reason = is_own ? blame_in_set_up(applicant_.rank, error) : error;
      if (relay_) relay_->fail(reason);
      if (applicant_.enrolled && (is_own || withdraws_))
        reactor_.finish(withdraw(root_.connection, reason));
      throw;
    }
  }

 private:
  Roster exchange_infos() {
    const int size = applicant_.size;
    const bool is_large = size > most_ranks_at_root;
    if (is_large && !info_.endpoint.addresses.empty())
      relay_.emplace(reactor_, meeting_, applicant_.rank, info_);
    const double seconds = seconds_until(applicant_.deadline + time_suspended());
    Writer request;
    request.put(applicant_.rank).put(size).put(static_cast<std::uint64_t>(seconds * 1000));
    request.put_text(info_.encode());
    if (is_large) request.put(relay_ ? relay_->port() : std::uint16_t{0});
    send(request);
    applicant_.enrolled = true;
    if (is_large) take_place();

    const std::string answer = await_answer(true);
    Reader verdict(answer);
    // The root's random salt keeps apart two jobs that share a RINGLET_SECRET, or that have none.
    const Secret secret = meeting_.secret.derive(Writer().put(verdict.get<Secret>()).bytes());
    Roster roster{applicant_.rank, {}, secret};
    for (int member = 0; member < size; ++member)
      roster.peers.push_back(PeerInfo::decode(verdict.get_text()));

    Writer claims;
    claims.put(first_on_this_host(roster));
    withdraws_ = true;
    if (is_large)
      claims.put_list(relay_ ? reactor_.finish(relay_->gather_claims(deadline()))
                             : std::vector<HostClaim>());
    withdraws_ = false;
    send(claims);
    const std::string list = await_answer(false);
    const std::vector<std::int32_t> hosts = Reader(list).get_list<std::int32_t>();
    Reader::require(hosts.size() == roster.peers.size());
    for (int member = 0; member < size; ++member)
      roster.peers[member].placement.host = hosts[member];
    return roster;
  }

  // Moves to the relay that the root names, if any, and if that can be reached.
  void take_place() {
    const std::string order = body_or_throw(receive());
    if (order.empty()) return;
    Reader reader(order);
    const int rank = reader.get_between(0, applicant_.size - 1);
    const auto port = reader.get<std::uint16_t>();
    const PeerInfo relay = PeerInfo::decode(reader.get_text());
    const Endpoint endpoint =
        as_seen({relay.endpoint.addresses, port}, relay.placement.host == info_.placement.host);
    std::optional<Connection> connection;
    try {
      connection = reactor_.finish(Relay::attach(
          reactor_, endpoint, {meeting_.secret, rank, 0, meeting_.encrypted}, applicant_.rank,
          info_.whereabouts(),
          after(std::min(attach_seconds,
                         seconds_until(applicant_.deadline + time_suspended()) / 2))));
    } catch (const Error& error) {
      if (is_own_fault(error)) throw;
      log(RINGLET_LOG_INFO, "rank {} waits at the root, and not at rank {}: {}", applicant_.rank,
          rank, error.what());
    }
    send(Writer().put(connection ? Placing::attached : Placing::unreachable));
    if (!connection) return;
    // If the root agrees, any failure comes later, and so reaches the relay after this rank has.
    try {
      body_or_throw(receive());
    } catch (const Error& error) {
      // Or the relay would blame this rank for closing.
      connection->send_now(
          withdrawal_for(is_own_fault(error) ? blame_in_set_up(applicant_.rank, error) : error));
      throw;
    }
    root_ = {
        std::move(*connection), fmt::format("rank {} ({})", rank, relay.whereabouts()), {rank}};
  }

  Deadline deadline() const { return after(verdict_seconds, applicant_.deadline); }

  template <typename T>
  T talk(Task<T> task) {
    try {
      return reactor_.finish(std::move(task));
    } catch (const Error& error) {
      if (is_own_fault(error)) throw;
      throw Error(running_now() >= deadline() ? RINGLET_ERROR_TIMEOUT : error.code(),
                  fmt::format("set-up failed: rank {} lost {}: {}", applicant_.rank, root_.name,
                              error.what()),
                  root_.ranks);
    }
  }

  void send(const Writer& message) {
    talk(root_.connection.send(message.bytes(), deadline() + time_suspended()));
  }

  Task<bool> has_answer() {
    const bool ready =
        co_await reactor_.ready(root_.connection.socket().get(), POLLIN, after(tick_seconds));
    co_return ready;
  }

  // With `may_withdraw`, it throws a reason to withdraw if one comes first.
  std::string receive(bool may_withdraw = false) {
    do {
      std::optional<Error> reason;
      if (may_withdraw && applicant_.reason_to_withdraw) reason = applicant_.reason_to_withdraw();
      if (may_withdraw && !reason && relay_) reason = relay_->complaint();
      withdraws_ = reason.has_value();
      if (reason) throw Error(*reason);
    } while (!reactor_.finish(has_answer()) && running_now() < deadline());
    return talk(root_.connection.receive(deadline() + time_suspended(), largest_roster));
  }

  // Gives the root's answer, or throws its refusal. The ranks that wait here get it first.
  std::string await_answer(bool may_withdraw) {
    const std::string answer = receive(may_withdraw);
    if (relay_) reactor_.finish(relay_->pass_down(answer));
    return body_or_throw(answer);
  }

  Reactor& reactor_;
  Root root_;
  const Meeting& meeting_;
  Applicant& applicant_;
  const PeerInfo& info_;
  std::optional<Relay> relay_;
  bool withdraws_ = false;  // an error now is one that the root does not know of
};

}  // namespace

std::uint64_t applicant_key(int rank) {
  struct Base {
    std::uint64_t key = random_key();
  };
  return per_process<Base>().key + rank;
}

Error blame_in_set_up(int rank, const Error& error) {
  return {error.code(),
          fmt::format("set-up failed on rank {} (host {}, pid {}): {}", rank, host_name(), getpid(),
                      error.what()),
          {rank}};
}

Error lost_in_set_up(int rank, std::string_view whereabouts) {
  return {RINGLET_ERROR_PEER,
          fmt::format("set-up failed: rank {} ({}) died or gave up", rank, whereabouts),
          {rank}};
}

Roster join_rendezvous(Meeting meeting, Applicant& applicant, const PeerInfo& info) {
  Reactor reactor;
  Root root = reactor.finish(reach_root(reactor, meeting, applicant));
  return Application(std::move(root), meeting, applicant, info).run();
}

}  // namespace ringlet::core
