// The root's side of the rendezvous.
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <map>

#include "base/running_time.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"
#include "control/notice.hpp"
#include "control/rendezvous.hpp"
#include "net/acceptor.hpp"
#include "net/wire.hpp"

namespace ringlet::core {
namespace {

constexpr double second_round_seconds = 1;  // at least
constexpr double exchange_seconds = 60;

struct Member {
  Connection connection;
  int rank = -1;  // until it has enrolled
  int size = 0;
  PeerInfo info = {};

  bool shares_process() const { return info.pid == getpid(); }
};

}  // namespace

class RendezvousRoot::Server {
 public:
  Server(Descriptor listener, const Secret& secret, bool is_rank_0)
      : listener_(std::move(listener)),
        identity_{secret, -1},
        is_rank_0_(is_rank_0),
        name_(fmt::format("{} (host {}, pid {})",
                          is_rank_0 ? "rank 0" : "the process that made the id", host_name(),
                          getpid())) {}

  void run() {
    keep_trying([&] { gather(); });
    {
      const Reactor::Pause pause(reactor);
      accepting_.reset();
      admitting_.cancel();
    }
    // Before anyone hears: a rank may at once dial this port again, for its next communicator.
    listener_ = {};
    if (!complete() && !fault_) return members_.clear();
    // A rank in this process may end it as soon as it has its answer, so it gets that last.
    members_.sort([](const Member& left, const Member& right) {
      return !left.shares_process() && right.shares_process();
    });
    keep_trying([&] { conclude(); });
    members_.clear();
  }

  Reactor reactor;

 private:
  bool complete() const { return size_ > 0 && static_cast<int>(by_rank_.size()) >= size_; }

  // After a fault of this process there is one more try, which tells the ranks. If that fails too,
  // they see their connections close.
  template <typename Action>
  void keep_trying(Action action) {
    try {
      try {
        action();
      } catch (...) {
        note_own_fault(current_error());
        action();
      }
    } catch (...) {
      return;
    }
  }

  void note_fault(const Error& error) {
    if (!fault_) fault_ = error;
    deadline_ = std::min(deadline_, after(root_linger_seconds, running_now()));
  }

  void note_fault(ringlet_result_t code, const std::string& message, std::vector<int> ranks) {
    note_fault({code, "set-up failed: " + message, std::move(ranks)});
  }

  // Which ranks this process holds is settled when the fault is sent.
  void note_own_fault(const Error& error) {
    note_fault({error.code(), fmt::format("set-up failed on {}: {}", name_, error.what())});
  }

  void note_loss(const Member& member, const Error& error) {
    if (is_own_fault(error)) return note_own_fault(error);
    note_fault(RINGLET_ERROR_PEER,
               fmt::format("rank {} ({}) died or gave up", member.rank, member.info.whereabouts()),
               {member.rank});
  }

  // Until all ranks have enrolled, the time is up or the root is stopped.
  void gather() {
    while (!complete() && !reactor.stopped() && running_now() < deadline_) {
      if (!accepting_ || accepting_->await_ready()) start_accepting();
      const Deadline end = deadline_ == never ? never : deadline_ + time_suspended();
      reactor.turn(std::min(end, after(heartbeat_seconds)));
    }
    if (complete() || reactor.stopped()) return;
    std::vector<int> missing;
    for (int rank = 0; rank < size_; ++rank) {
      if (!by_rank_.contains(rank)) missing.push_back(rank);
    }
    note_fault(RINGLET_ERROR_TIMEOUT,
               fmt::format("{} of {} did not arrive in time{}", format_ranks(missing), size_,
                           met_other_protocol_
                               ? "; a caller with another version of Ringlet was turned away"
                               : ""),
               missing);
  }

  void start_accepting() {
    Admission admission{sole_identity(identity_),
                        [this](Caller caller) { start_admitting(std::move(caller)); },
                        [this](const Error& error) { note_own_fault(error); },
                        [this] { met_other_protocol_ = true; }};
    accepting_.emplace(accept_connections(reactor, listener_, std::move(admission)));
    if (accepting_->await_ready()) accepting_->await_resume();
  }

  void start_admitting(Caller caller) {
    try {
      const std::uint64_t rank = caller.key - applicant_key(0);
      if (rank < RINGLET_MAX_RANKS) own_ranks_.set(rank);
      admitting_.spawn(admit(std::move(caller.connection), caller.shortage));
    } catch (...) {
      note_own_fault(current_error());
    }
  }

  Task<> admit(Connection connection, std::optional<Error> shortage) {
    // Listed first, so that it hears of a fault in what follows.
    Member& member = members_.emplace_back(Member{std::move(connection)});
    try {
      // So that the rank can name this process if it dies.
      const std::string introduction = Writer().put_text("").put_text(name_).bytes();
      co_await member.connection.send(introduction, never);
      const std::string request = co_await member.connection.receive(after(exchange_seconds));
      enrol(member, Reader(request));
    } catch (const Error& error) {
      if (is_own_fault(error)) throw;
      members_.remove_if([&](const Member& each) { return &each == &member; });
      co_return;
    }
    if (shortage) {
      // The next caller needs this one's descriptor.
      note_own_fault(*shortage);
      member.connection.send_now(verdict(""));
      member.connection.take_socket();
      co_return;
    }
    // It says no more for now, unless it withdraws or closes.
    co_await reactor.ready(member.connection.socket().get(), POLLIN, never);
    if (!complete()) co_await hear(member, after(exchange_seconds));
  }

  void enrol(Member& member, Reader request) {
    const int rank = request.get_between(0, RINGLET_MAX_RANKS - 1);
    const int size = request.get_between(rank + 1, RINGLET_MAX_RANKS);
    const auto patience = static_cast<double>(request.get<std::uint64_t>()) / 1000;
    member.info = PeerInfo::decode(request.get_text());
    member.rank = rank;
    member.size = size;
    deadline_ = std::min(deadline_, after(patience, running_now()));
    size_ = std::max(size_, size);
    if (first_ == nullptr) first_ = &member;
    const Member& first = *first_;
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
  }

  // Gives the member's host, or notes why it has none to give.
  Task<std::int32_t> hear(Member& member, Deadline deadline) {
    try {
      const std::string bytes =
          co_await member.connection.receive(deadline, 2 * Connection::small_message);
      Reader reply(bytes);
      const std::int32_t host = reply.get_between(withdrawal, member.rank);
      if (host == withdrawal) note_fault(Notice::decode(reply.get_text(), RINGLET_MAX_RANKS).error);
      co_return host;
    } catch (const Error& error) {
      note_loss(member, error);
    }
    co_return withdrawal;
  }

  void conclude() {
    if (!fault_) {
      Writer roster;
      roster.put(Secret::random());
      for (const auto& [rank, member] : by_rank_) roster.put_text(member->info.encode());
      answer_all(verdict(roster.bytes()));
    }
    std::vector<std::int32_t> hosts;
    const Deadline deadline = std::max(deadline_, after(second_round_seconds, running_now()));
    for (const auto& [rank, member] : by_rank_) {
      if (fault_) break;
      pollfd reply{member->connection.socket().get(), POLLIN, 0};
      while (reply.revents == 0 && running_now() < deadline)
        sleep_on({&reply, 1}, after(heartbeat_seconds));
      hosts.push_back(reactor.finish(hear(*member, deadline + time_suspended())));
    }
    answer_all(verdict(Writer().put_list(hosts).bytes()));
  }

  // With the fault instead of the body, if there is one.
  std::string verdict(std::string_view body) const {
    if (!fault_) return Writer().put_text("").put_text(body).bytes();
    std::vector<int> ranks = fault_->ranks();
    ringlet_result_t code = fault_->code();
    if (is_own_fault(*fault_)) {
      for (int rank = 0; rank < RINGLET_MAX_RANKS; ++rank) {
        if (own_ranks_[rank] || (rank == 0 && is_rank_0_)) ranks.push_back(rank);
      }
      // Or else each rank would take the fault for its own.
      if (ranks.empty()) code = RINGLET_ERROR_PEER;
    }
    const Notice notice{Notice::Kind::failure, {code, fault_->what(), ranks}};
    return Writer().put_text(notice.encode()).put_text("").bytes();
  }

  // A send that this process fails is tried again, so that all ranks get the same answer.
  void answer_all(const std::string& answer) {
    for (Member& member : members_) {
      for (int attempt = 0; attempt < 2 && member.connection.socket(); ++attempt) {
        try {
          reactor.finish(member.connection.send(answer, after(exchange_seconds)));
          break;
        } catch (...) {
          if (!is_own_fault(current_error())) break;  // the others find out when they need it
        }
      }
    }
  }

  Descriptor listener_;
  Identity identity_;
  bool is_rank_0_;
  std::string name_;
  std::list<Member> members_;
  std::map<int, Member*> by_rank_;
  std::bitset<RINGLET_MAX_RANKS> own_ranks_;  // those in this process that have called
  const Member* first_ = nullptr;
  int size_ = 0;
  bool met_other_protocol_ = false;
  Deadline deadline_ = never;  // in running time
  std::optional<Error> fault_;
  std::optional<Task<>> accepting_;
  TaskGroup admitting_{reactor, [this](const Error& error) { note_own_fault(error); }};
};

RendezvousRoot::RendezvousRoot(Descriptor listener, const Secret& secret, bool is_rank_0)
    : server_(std::make_shared<Server>(std::move(listener), secret, is_rank_0)),
      thread_(start_thread("ringlet-root", [server = server_] { server->run(); })) {}

RendezvousRoot::~RendezvousRoot() {
  if (!thread_.joinable()) return;
  server_->reactor.stop();
  thread_.join();
}

}  // namespace ringlet::core
