// The root's side of the rendezvous.
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <map>

#include "base/running_time.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"
#include "control/notice.hpp"
#include "control/relay.hpp"
#include "control/rendezvous.hpp"
#include "net/acceptor.hpp"
#include "net/wire.hpp"

namespace ringlet::core {
namespace {

constexpr double second_round_seconds = 1;  // at least
constexpr double exchange_seconds = 60;
// The sockets that a large job's root leaves for the ranks that stay, and for its own process's.
constexpr std::ptrdiff_t reserved_sockets = 32;

struct Member {
  Connection connection;
  int rank = -1;  // until it has enrolled
  int size = 0;
  PeerInfo info = {};
  std::uint16_t relay_port = 0;
  bool is_placed = false;  // it is known where it waits

  bool is_of_large_job() const { return size > most_ranks_at_root; }
  bool shares_process() const { return info.pid == getpid(); }
};

}  // namespace

class RendezvousRoot::Server {
 public:
  Server(Descriptor listener, const Secret& secret, bool is_rank_0, bool encrypted)
      : listener_(std::move(listener)),
        identity_{secret, -1, 0, encrypted},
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
  bool complete() const {
    return size_ > 0 && static_cast<int>(by_rank_.size()) >= size_ && being_placed_ == 0;
  }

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
    note_fault(lost_in_set_up(member.rank, member.info.whereabouts()));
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
      const auto found = by_rank_.find(rank);
      if (found == by_rank_.end() || !found->second->is_placed) missing.push_back(rank);
    }
    note_fault(RINGLET_ERROR_TIMEOUT,
               fmt::format("{} of {} did not arrive in time{}", format_ranks(missing), size_,
                           met_other_protocol_
                               ? "; a caller with another version of Ringlet was turned away"
                               : ""),
               missing);
  }

  void start_accepting() {
    Admission admission{
        sole_identity(identity_), [this](Caller caller) { start_admitting(std::move(caller)); },
        [this](const Error& error) { note_own_fault(error); },
        [this] { met_other_protocol_ = true; },
        [this] {
          if (size_ <= most_ranks_at_root) return std::ptrdiff_t{0};
          return reserved_sockets + std::ranges::count(members_, false, &Member::is_placed);
        }};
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
    if (shortage) note_own_fault(*shortage);
    if (member.is_of_large_job() && !fault_) co_await place(member);
    if (shortage || (member.is_of_large_job() && fault_ && member.connection.socket())) {
      // The next caller needs this one's descriptor.
      member.connection.send_now(verdict(""));
      dismiss(member);
    }
    member.is_placed = true;
    if (!member.connection.socket()) co_return;
    // It says no more for now, unless it withdraws or closes.
    co_await reactor.ready(member.connection.socket().get(), POLLIN, never);
    if (!complete()) co_await hear(member, after(exchange_seconds));
  }

  void dismiss(Member& member) {
    member.connection.take_socket();
    const auto at = std::ranges::find(members_, &member, [](Member& each) { return &each; });
    dismissed_.splice(dismissed_.end(), members_, at);
  }

  // Tells a rank of a large job where to wait.
  Task<> place(Member& member) {
    const std::optional<std::size_t> relay = relay_of(arrivals_++);
    Writer order;
    // A rank of this process must not hear of a failure before the root, which ends with it.
    const bool is_host = is_rank_0_
                             ? member.rank == 0
                             : own_ranks_[member.rank] && !std::exchange(has_own_rank_, true);
    const bool moves = relay && *relay < relays_.size() && !is_host;
    if (moves) {
      const Member& host = *relays_[*relay];
      order.put(host.rank).put(host.relay_port).put_text(host.info.encode());
    }
    if (member.relay_port != 0) relays_.push_back(&member);
    ++being_placed_;
    try {
      member.connection.send_now(verdict(order.bytes()));
      if (moves) {
        const std::string reply = co_await member.connection.receive(never);
        const std::int32_t word = Reader(reply).get<std::int32_t>();
        if (word == withdrawal) note_withdrawal(reply);
        if (word == static_cast<std::int32_t>(Placing::attached)) {
          member.connection.send_now(verdict(""));
          dismiss(member);
        }
      }
    } catch (...) {
      note_loss(member, current_error());
    }
    --being_placed_;
  }

  void note_withdrawal(std::string_view message) {
    Reader reader(message.substr(sizeof withdrawal));
    note_fault(Notice::decode(reader.get_text(), RINGLET_MAX_RANKS).error);
  }

  void enrol(Member& member, Reader request) {
    const int rank = request.get_between(0, RINGLET_MAX_RANKS - 1);
    const int size = request.get_between(rank + 1, RINGLET_MAX_RANKS);
    const auto patience = static_cast<double>(request.get<std::uint64_t>()) / 1000;
    member.info = PeerInfo::decode(request.get_text());
    if (size > most_ranks_at_root) member.relay_port = request.get<std::uint16_t>();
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

  // Notes the hosts of the member and of those who wait at it, or why it has none to give.
  Task<> hear(Member& member, Deadline deadline) {
    try {
      const std::string bytes =
          co_await member.connection.receive(deadline, 4 * Connection::small_message);
      Reader reply(bytes);
      const std::int32_t host = reply.get_between(withdrawal, member.rank);
      if (host == withdrawal) co_return note_withdrawal(bytes);
      std::vector<HostClaim> claims;
      if (member.is_of_large_job()) claims = reply.get_list<HostClaim>();
      claims.push_back({member.rank, host});
      hosts_.resize(size_, withdrawal);
      for (const HostClaim& claim : claims) {
        Reader::require(claim.host >= 0 && claim.host <= claim.rank && claim.rank < size_);
        hosts_[claim.rank] = claim.host;
      }
    } catch (const Error& error) {
      if (!member.is_of_large_job() || Clock::now() < deadline) co_return note_loss(member, error);
      note_fault(silent_in_set_up(member.rank, member.info.whereabouts()));
    }
  }

  void conclude() {
    if (!fault_) {
      Writer roster;
      roster.put(Secret::random());
      for (const auto& [rank, member] : by_rank_) roster.put_text(member->info.encode());
      answer_all(verdict(roster.bytes()));
    }
    const Deadline deadline = std::max(deadline_, after(second_round_seconds, running_now()));
    for (const auto& [rank, member] : by_rank_) {
      if (fault_) break;
      if (!member->connection.socket()) continue;
      pollfd reply{member->connection.socket().get(), POLLIN, 0};
      while (reply.revents == 0 && running_now() < deadline)
        sleep_on({&reply, 1}, after(heartbeat_seconds));
      reactor.finish(hear(*member, deadline + time_suspended()));
    }
    // A relay says nothing of a rank that died between its last word to the root and to the relay.
    const auto silent = static_cast<int>(std::ranges::find(hosts_, withdrawal) - hosts_.begin());
    if (!fault_ && silent < size_)
      note_fault(lost_in_set_up(silent, by_rank_[silent]->info.whereabouts()));
    answer_all(verdict(Writer().put_list(hosts_).bytes()));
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
  std::list<Member> dismissed_;        // those that no longer wait here
  std::vector<const Member*> relays_;  // in the order of arrival
  std::size_t arrivals_ = 0;
  int being_placed_ = 0;
  bool has_own_rank_ = false;
  std::vector<std::int32_t> hosts_;  // by rank, from the second round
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

RendezvousRoot::RendezvousRoot(Descriptor listener, const Secret& secret, bool is_rank_0,
                               bool encrypted)
    : server_(std::make_shared<Server>(std::move(listener), secret, is_rank_0, encrypted)),
      thread_(start_thread("ringlet-root", [server = server_] { server->run(); })) {}

RendezvousRoot::~RendezvousRoot() {
  if (!thread_.joinable()) return;
  server_->reactor.stop();
  thread_.join();
}

}  // namespace ringlet::core
