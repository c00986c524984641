// A rank's side of the rendezvous.
#include "control/rendezvous.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/per_process.hpp"
#include "base/running_time.hpp"
#include "control/notice.hpp"
#include "net/connection.hpp"
#include "net/wire.hpp"

namespace ringlet::core {
namespace {

// How much longer than its timeout a rank waits for the root to say who is missing.
constexpr double verdict_seconds = 2;
constexpr double tick_seconds = 0.05;
// A root that is short of memory for a moment may drop a call.
constexpr int most_dropped_calls = 3;

// The root's connection, and how an error names it.
struct Root {
  Connection connection;
  std::string name;
};

std::string body_or_throw(std::string_view answer) {
  Reader reader(answer);
  const std::string fault = reader.get_text();
  if (!fault.empty()) throw Error(Notice::decode(fault, RINGLET_MAX_RANKS).error);
  return reader.get_text();
}

Task<Root> dial_root(Reactor& reactor, const Meeting& meeting, int rank, Deadline deadline) {
  const Identity identity{meeting.secret, -1, applicant_key(rank)};
  std::optional<Connection> connection;
  if (meeting.local_name.empty()) {
    connection = co_await Connection::dial(reactor, meeting.root, identity, deadline);
  } else {
    Descriptor socket = co_await connect_local(reactor, meeting.local_name, deadline);
    connection = co_await Connection::dialed(reactor, std::move(socket), identity, deadline);
  }
  const std::string introduction = co_await connection->receive(deadline);
  co_return Root{std::move(*connection), body_or_throw(introduction)};
}

Task<Root> reach_root(Reactor& reactor, const Meeting& meeting, int rank, Deadline deadline) {
  std::string reason;
  int dropped = 0;
  for (double pause = 0.002;; pause = std::min(2 * pause, 0.25)) {
    try {
      Root root = co_await dial_root(reactor, meeting, rank, deadline + time_suspended());
      co_return root;
    } catch (const Error& error) {
      if (is_own_fault(error) || !error.ranks().empty()) throw;  // the latter is the root's answer
      // An attempt that the deadline cut short says less than the one before.
      if (reason.empty() || running_now() < deadline)
        reason = (meeting.local_name.empty() ? "" : meeting.place() + ": ") + error.what();
      const bool may_retry =
          meeting.root_may_be_late ||
          (reason.find(connection_closed) != std::string::npos && ++dropped < most_dropped_calls);
      if (error.code() != RINGLET_ERROR_PEER || !may_retry) {
        const bool root_is_gone = error.code() == RINGLET_ERROR_PEER && meeting.root_is_rank_0;
        throw Error(error.code(),
                    fmt::format("rank {} cannot join the set-up at {}{}", rank, reason,
                                meeting.root_may_be_late
                                    ? ""
                                    : " (an id serves once, and only while its maker lives)"),
                    std::vector(root_is_gone ? 1 : 0, 0));
      }
    }
    co_await reactor.sleep(after(pause));
    if (running_now() >= deadline) {
      fail(RINGLET_ERROR_TIMEOUT, "set-up timed out: rank {} cannot reach rank 0 at {}", rank,
           reason);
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

// Tells the root why this rank gives up. It then waits for the root to finish, because the root may
// be in this process, which may be about to exit.
Task<> withdraw(Connection& connection, Error reason) {
  const Deadline deadline = after(2 * root_linger_seconds);
  connection.send_now(
      Writer().put(withdrawal).put_text(Notice{Notice::Kind::failure, reason}.encode()).bytes());
  co_await connection.reactor().ready(connection.socket().get(), POLLRDHUP, deadline);
}

// Sends the request, and gives the root's answer or throws its refusal.
Task<std::string> ask_root(Root& root, Applicant& applicant, std::string request) {
  Connection& connection = root.connection;
  const Deadline deadline = after(verdict_seconds, applicant.deadline);
  const bool may_withdraw = !applicant.enrolled && applicant.reason_to_withdraw;
  std::optional<Error> reason;
  std::string answer;
  try {
    co_await connection.send(request, deadline + time_suspended());
    applicant.enrolled = true;
    for (bool answered = false; !answered && running_now() < deadline;) {
      if (may_withdraw) reason = applicant.reason_to_withdraw();
      if (reason) break;
      answered = co_await connection.reactor().ready(connection.socket().get(), POLLIN,
                                                     after(tick_seconds));
    }
    if (!reason) answer = co_await connection.receive(deadline + time_suspended(), largest_roster);
  } catch (const Error& error) {
    if (is_own_fault(error)) throw;
    throw Error(
        running_now() >= deadline ? RINGLET_ERROR_TIMEOUT : error.code(),
        fmt::format("set-up failed: rank {} lost {}: {}", applicant.rank, root.name, error.what()),
        std::vector(root.name.starts_with("rank 0") ? 1 : 0, 0));
  }
  if (reason) {
    co_await withdraw(connection, *reason);
    throw Error(*reason);
  }
  co_return body_or_throw(answer);
}

Roster exchange_infos(Root& root, const Secret& secret, Applicant& applicant,
                      const PeerInfo& info) {
  const auto ask = [&](const Writer& request) {
    return root.connection.reactor().finish(ask_root(root, applicant, request.bytes()));
  };
  const int size = applicant.size;
  const double seconds = seconds_until(applicant.deadline + time_suspended());
  const std::string answer = ask(Writer()
                                     .put(applicant.rank)
                                     .put(size)
                                     .put(static_cast<std::uint64_t>(seconds * 1000))
                                     .put_text(info.encode()));
  Reader verdict(answer);
  // The root's random salt keeps apart two jobs that share a RINGLET_SECRET, or that have none.
  Roster roster{applicant.rank, {}, secret.derive(Writer().put(verdict.get<Secret>()).bytes())};
  for (int member = 0; member < size; ++member) {
    roster.peers.push_back(PeerInfo::decode(verdict.get_text()));
  }
  const std::string list = ask(Writer().put(first_on_this_host(roster)));
  const std::vector<std::int32_t> hosts = Reader(list).get_list<std::int32_t>();
  Reader::require(hosts.size() == roster.peers.size());
  for (int member = 0; member < size; ++member) roster.peers[member].placement.host = hosts[member];
  return roster;
}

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

Roster join_rendezvous(const Meeting& meeting, Applicant& applicant, const PeerInfo& info) {
  Reactor reactor;
  Root root = reactor.finish(reach_root(reactor, meeting, applicant.rank, applicant.deadline));
  try {
    return exchange_infos(root, meeting.secret, applicant, info);
  } catch (...) {
    const Error error = current_error();
    if (applicant.enrolled && is_own_fault(error))
      reactor.finish(withdraw(root.connection, blame_in_set_up(applicant.rank, error)));
    throw;
  }
}

}  // namespace ringlet::core
