#include "control/rendezvous.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "base/thread.hpp"
#include "control/notice.hpp"
#include "net/acceptor.hpp"
#include "net/wire.hpp"

namespace ringlet::core {
namespace {

// After a fault, how long the root waits for the other ranks, so that they hear of it too.
constexpr double linger_seconds = 0.75;
// How much longer than its timeout a rank waits for the root to say who is missing.
constexpr double verdict_seconds = 2;
constexpr double exchange_seconds = 60;
constexpr double tick_seconds = 0.05;

struct Member {
  Connection connection;
  int rank;
  int size;
  PeerInfo info;
};

Task<Connection> dial_root(Reactor& reactor, const Meeting& meeting, Deadline deadline) {
  const Identity root{meeting.secret, -1};
  std::optional<Connection> connection;
  if (meeting.local_name.empty()) {
    connection = co_await Connection::dial(reactor, meeting.root, root, deadline);
  } else {
    Descriptor socket = co_await connect_local(reactor, meeting.local_name, deadline);
    connection = co_await Connection::dialed(reactor, std::move(socket), root, deadline);
  }
  co_return std::move(*connection);
}

Task<Connection> reach_root(Reactor& reactor, const Meeting& meeting, int rank, Deadline deadline) {
  std::string reason;
  for (double pause = 0.002;; pause = std::min(2 * pause, 0.25)) {
    try {
      Connection connection = co_await dial_root(reactor, meeting, deadline);
      co_return connection;
    } catch (const Error& error) {
      // An attempt that the deadline cut short says less than the one before.
      if (reason.empty() || Clock::now() < deadline)
        reason = (meeting.local_name.empty() ? "" : meeting.place() + ": ") + error.what();
      if (error.code() != RINGLET_ERROR_PEER || !meeting.root_may_be_late) {
        fail(
            error.code(), "rank {} cannot join the set-up at {}{}", rank, reason,
            meeting.root_may_be_late ? "" : " (an id serves once, and only while its maker lives)");
      }
    }
    co_await reactor.sleep(std::min(deadline, after(pause)));
    if (Clock::now() >= deadline) {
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

// Sends the request, if any, and gives the root's answer or throws its refusal.
Task<std::string> ask_root(Connection& connection, std::string root, int rank,
                           std::optional<std::string> request, Deadline deadline) {
  std::string answer;
  try {
    if (request) co_await connection.send(*request, deadline);
    answer = co_await connection.receive(deadline, largest_roster);
  } catch (const Error& error) {
    throw Error(Clock::now() >= deadline ? RINGLET_ERROR_TIMEOUT : error.code(),
                fmt::format("set-up failed: rank {} lost {}: {}", rank, root, error.what()),
                std::vector(root.starts_with("rank 0") ? 1 : 0, 0));
  }
  Reader reader(answer);
  const std::string fault = reader.get_text();
  if (!fault.empty()) throw Error(Notice::decode(fault, RINGLET_MAX_RANKS).error);
  std::string body = reader.get_text();
  co_return body;
}

}  // namespace

class RendezvousRoot::Server {
 public:
  Server(Descriptor listener, const Secret& secret, bool is_rank_0)
      : listener_(std::move(listener)),
        identity_{secret, -1},
        introduction_(fmt::format("{} (host {}, pid {})",
                                  is_rank_0 ? "rank 0" : "the process that made the id",
                                  host_name(), getpid())) {}

  void run() {
    try {
      reactor.spawn(admit_all());
      reactor.spawn(keep_time());
      reactor.run();
      reactor.cancel_all();
      // Before anyone hears: a rank may at once dial this port again, for its next communicator.
      listener_ = {};
      if (complete() || fault_) reactor.finish(conclude());
    } catch (...) {
      fault_ = current_error();  // the ranks see their connections close
    }
    members_.clear();
  }

  Reactor reactor;

 private:
  bool complete() const { return !members_.empty() && static_cast<int>(by_rank_.size()) >= size_; }

  void note_fault(ringlet_result_t code, const std::string& message, std::vector<int> ranks = {}) {
    if (!fault_) fault_.emplace(code, "set-up failed: " + message, std::move(ranks));
    deadline_ = std::min(deadline_, after(linger_seconds));
  }

  Task<> admit_all() {
    const std::function<Task<>(Connection)> let_in = [this](Connection caller) {
      return admit(std::move(caller));
    };
    try {
      co_await accept_connections(reactor, listener_, identity_, let_in, &met_other_protocol_);
    } catch (const Error& error) {
      note_fault(error.code(), fmt::format("the root {}", error.what()));
    }
  }

  Task<> admit(Connection connection) {
    // So that the rank can name this process if it dies.
    connection.send_now(Writer().put_text("").put_text(introduction_).bytes());
    const std::string request = co_await connection.receive(after(exchange_seconds));
    Member& member = enrol(std::move(connection), Reader(request));
    try {
      co_await member.connection.receive(never, 0);  // it says no more for now, but it may close
    } catch (const Error&) {
      note_loss(member);
    }
  }

  Member& enrol(Connection connection, Reader request) {
    const int rank = request.get_between(0, RINGLET_MAX_RANKS - 1);
    const int size = request.get_between(rank + 1, RINGLET_MAX_RANKS);
    const auto patience = static_cast<double>(request.get<std::uint64_t>()) / 1000;
    PeerInfo info = PeerInfo::decode(request.get_text());
    Member& member =
        members_.emplace_back(Member{std::move(connection), rank, size, std::move(info)});
    deadline_ = std::min(deadline_, after(patience));
    size_ = std::max(size_, size);
    const Member& first = members_.front();
    const auto [holder, is_new] = by_rank_.emplace(rank, &member);
    if (size != first.size) {
      note_fault(
          RINGLET_ERROR_MISMATCH,
          fmt::format("rank {} ({}) expects {} ranks, but rank {} ({}) expects {}", first.rank,
                      first.info.whereabouts(), first.size, rank, member.info.whereabouts(), size),
          {first.rank, rank});
    } else if (!is_new) {
      note_fault(RINGLET_ERROR_MISMATCH,
                 fmt::format("rank {} is claimed twice: by {} and by {}", rank,
                             holder->second->info.whereabouts(), member.info.whereabouts()),
                 {rank});
    }
    if (complete()) reactor.stop();
    return member;
  }

  Task<> keep_time() {
    while (Clock::now() < deadline_) {
      co_await reactor.sleep(std::min(deadline_, after(members_.empty() ? 1 : tick_seconds)));
    }
    std::vector<int> missing;
    for (int rank = 0; rank < size_; ++rank) {
      if (!by_rank_.contains(rank)) missing.push_back(rank);
    }
    if (!missing.empty()) {
      note_fault(RINGLET_ERROR_TIMEOUT,
                 fmt::format("{} of {} did not arrive in time{}", format_ranks(missing), size_,
                             met_other_protocol_
                                 ? "; a caller with another version of Ringlet was turned away"
                                 : ""),
                 missing);
    }
    reactor.stop();
  }

  Task<> conclude() {
    Writer roster;
    roster.put(Secret::random());
    for (const auto& [rank, member] : by_rank_) roster.put_text(member->info.encode());
    co_await answer_all(roster.bytes());
    if (fault_) co_return;

    std::vector<std::int32_t> hosts;
    const Deadline deadline = std::max(deadline_, after(verdict_seconds / 2));
    for (const auto& entry : by_rank_) {
      Member& member = *entry.second;
      try {
        const std::string reply = co_await member.connection.receive(deadline);
        hosts.push_back(Reader(reply).get_between(0, member.rank));
      } catch (const Error&) {
        note_loss(member);
      }
    }
    const std::string list = Writer().put_list(hosts).bytes();
    co_await answer_all(list);
  }

  void note_loss(const Member& member) {
    note_fault(RINGLET_ERROR_PEER,
               fmt::format("rank {} ({}) died or gave up", member.rank, member.info.whereabouts()),
               {member.rank});
  }

  // With the fault instead, if there is one.
  Task<> answer_all(const std::string& body) {
    Writer verdict;
    verdict.put_text(fault_ ? Notice{Notice::Kind::failure, *fault_}.encode() : "")
        .put_text(fault_ ? "" : body);
    // A rank in this process may end it as soon as it has its answer, so it gets that last.
    members_.sort([](const Member& left, const Member& right) {
      return left.info.pid != getpid() && right.info.pid == getpid();
    });
    for (Member& member : members_) {
      try {
        co_await member.connection.send(verdict.bytes(), after(exchange_seconds));
      } catch (const Error&) {
        continue;  // the others find out when they need it
      }
    }
  }

  Descriptor listener_;
  Identity identity_;
  std::string introduction_;
  std::list<Member> members_;
  std::map<int, Member*> by_rank_;
  int size_ = 0;
  bool met_other_protocol_ = false;
  Deadline deadline_ = never;
  std::optional<Error> fault_;
};

RendezvousRoot::RendezvousRoot(Descriptor listener, const Secret& secret, bool is_rank_0)
    : server_(std::make_shared<Server>(std::move(listener), secret, is_rank_0)),
      thread_(start_thread("ringlet-root", [server = server_] { server->run(); })) {}

RendezvousRoot::~RendezvousRoot() {
  if (!thread_.joinable()) return;
  server_->reactor.stop();
  thread_.join();
}

Roster join_rendezvous(const Meeting& meeting, int rank, int size, const PeerInfo& info,
                       Deadline deadline) {
  Reactor reactor;
  Connection connection = reactor.finish(reach_root(reactor, meeting, rank, deadline));
  const std::string root =
      reactor.finish(ask_root(connection, "the root at " + meeting.place(), rank, std::nullopt,
                              after(verdict_seconds, deadline)));
  const auto ask = [&](const Writer& request) {
    return reactor.finish(
        ask_root(connection, root, rank, request.bytes(), after(verdict_seconds, deadline)));
  };
  const auto milliseconds = static_cast<std::uint64_t>(seconds_until(deadline) * 1000);
  const std::string answer =
      ask(Writer().put(rank).put(size).put(milliseconds).put_text(info.encode()));
  Reader verdict(answer);
  // The root's random salt keeps apart two jobs that share a RINGLET_SECRET, or that have none.
  Roster roster{rank, {}, meeting.secret.derive(Writer().put(verdict.get<Secret>()).bytes())};
  for (int member = 0; member < size; ++member) {
    roster.peers.push_back(PeerInfo::decode(verdict.get_text()));
  }
  const std::string list = ask(Writer().put(first_on_this_host(roster)));
  const std::vector<std::int32_t> hosts = Reader(list).get_list<std::int32_t>();
  Reader::require(hosts.size() == roster.peers.size());
  for (int member = 0; member < size; ++member) roster.peers[member].placement.host = hosts[member];
  return roster;
}

}  // namespace ringlet::core
