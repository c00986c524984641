#include "control/regroup.hpp"

#include <algorithm>
#include <map>

#include "base/running_time.hpp"
#include "base/text.hpp"

namespace ringlet::core {
namespace {

constexpr double poll_seconds = 0.002;
constexpr double check_seconds = 0.25;
// After a fault, how long the leader waits for the others, so that they hear of it.
constexpr double linger_seconds = 0.5;
constexpr double verdict_seconds = 2;

std::string list_of(const std::vector<int>& ranks) {
  return ranks.empty() ? "no rank" : format_ranks(ranks);
}

bool has_input(const Connection& connection) {
  pollfd target{connection.socket().get(), POLLIN, 0};
  return poll(&target, 1, 0) > 0;
}

}  // namespace

struct Regroup::Replies {
  std::map<int, Connection> connections;
  std::map<int, std::string> peers;
  std::optional<Error> fault;
};

void Regroup::Attempt::fail(const Error& error) {
  if (!std::exchange(settled, true)) outcome.set_exception(std::make_exception_ptr(error));
}

Roster Regroup::shrink(const std::vector<int>& excluded, const PeerInfo& info, Deadline deadline) {
  const std::lock_guard lock(one_at_a_time_);
  const auto attempt = std::make_shared<Attempt>(Attempt{excluded, {}, info, deadline});
  for (int rank = 0; rank < context_.roster.size(); ++rank) {
    if (!std::ranges::binary_search(excluded, rank)) attempt->members.push_back(rank);
  }
  std::future<Roster> outcome = attempt->outcome.get_future();
  context_.tasks.post([this, attempt] { return take_part(attempt); });
  while (outcome.wait_until(after(check_seconds)) == std::future_status::timeout) {
    if (running_now() >= after(2 * verdict_seconds, deadline))
      fail(RINGLET_ERROR_TIMEOUT, "shrink failed: this rank's control thread has stopped");
  }
  return outcome.get();
}

Task<> Regroup::take_part(std::shared_ptr<Attempt> attempt) {
  attempt_ = attempt;
  try {
    Task<> part = attempt->members[0] == context_.roster.rank ? lead(attempt) : follow(attempt);
    co_await part;
  } catch (...) {
    attempt->fail(loss(context_.roster.rank, current_error()));
  }
}

Error Regroup::difference(const Attempt& attempt, int other, const std::vector<int>& theirs) const {
  const int rank = context_.roster.rank;
  return {RINGLET_ERROR_MISMATCH,
          fmt::format("shrink failed: rank {} excludes {}, but rank {} excludes {}", rank,
                      list_of(attempt.excluded), other, list_of(theirs)),
          {rank, other}};
}

Error Regroup::loss(int member, std::string_view reason) const {
  std::vector<int> ranks = context_.roster.ranks_on_host_of(member);
  std::erase_if(ranks, [&](int rank) {
    const bool stays = std::ranges::binary_search(attempt_->members, rank);
    return rank != member && !(stays && context_.errors.is_lost(rank));
  });
  return {RINGLET_ERROR_PEER,
          fmt::format("shrink failed: {} is gone too ({}); exclude {} as well",
                      context_.roster.describe(member), reason,
                      ranks.size() == 1 ? "it" : format_ranks(ranks)),
          ranks};
}

// Blames this rank instead if the error is its own.
Error Regroup::loss(int member, const Error& error) const {
  if (!is_own_fault(error)) return loss(member, error.what());
  const int rank = context_.roster.rank;
  return {error.code(),
          fmt::format("shrink failed on {}: {}", context_.roster.describe(rank), error.what()),
          {rank}};
}

// A call to a host that has dropped off the network would take long to fail.
Task<> Regroup::watch_for_losses(const Attempt& attempt, Replies& state) {
  while (!state.fault) {
    co_await context_.reactor.sleep(after(check_seconds));
    for (const int member : attempt.members) {
      if (state.fault || state.peers.contains(member) || !context_.errors.is_lost(member)) continue;
      const bool gone = co_await inquiry_.is_gone(member);
      if (gone && !state.fault) state.fault = loss(member, "it does not answer");
    }
  }
}

Task<> Regroup::call_member(const Attempt& attempt, int member, Replies& state) {
  const std::string details = Writer().put_list(attempt.excluded).bytes();
  try {
    Connection dialed = co_await context_.call(member, context_.roster.shares_host(member),
                                               Purpose::regroup, details, never);
    Connection& connection = state.connections.emplace(member, std::move(dialed)).first->second;
    const std::string reply = co_await connection.receive(never, 2 * Connection::small_message);
    Reader reader(reply);
    const std::vector<int> theirs = reader.get_list<int>();
    if (theirs != attempt.excluded && !state.fault)
      state.fault = difference(attempt, member, theirs);
    state.peers[member] = PeerInfo::decode(reader.get_text()).encode();
  } catch (const Error& error) {
    if (!state.fault) state.fault = loss(member, error);
    state.peers[member] = "";
  }
}

Task<> Regroup::lead(std::shared_ptr<Attempt> attempt) {
  Replies state;
  state.peers[context_.roster.rank] = attempt->info.encode();
  std::list<Task<>> calls;
  for (std::size_t i = 1; i < attempt->members.size(); ++i)
    calls.push_back(call_member(*attempt, attempt->members[i], state));
  calls.push_back(watch_for_losses(*attempt, state));
  for (Deadline end = attempt->deadline;
       state.peers.size() < attempt->members.size() && running_now() < end;) {
    if (attempt->settled) co_return;  // by a rival leader's call
    if (state.fault) end = std::min(end, after(linger_seconds, running_now()));
    co_await context_.reactor.sleep(after(poll_seconds));
  }
  calls.clear();

  std::vector<int> missing = attempt->members;
  std::erase_if(missing, [&](int member) { return state.peers.contains(member); });
  if (!missing.empty() && !state.fault) {
    state.fault.emplace(
        RINGLET_ERROR_TIMEOUT,
        fmt::format("shrink failed: {} did not call it in time", format_ranks(missing)), missing);
  }
  Writer verdict;
  verdict.put_text(state.fault ? Notice{Notice::Kind::failure, *state.fault}.encode() : "")
      .put(Secret::random());
  for (const auto& [member, info] : state.peers) verdict.put_text(state.fault ? "" : info);
  for (auto& entry : state.connections) {
    try {
      co_await entry.second.send(verdict.bytes(), after(verdict_seconds));
    } catch (const Error&) {
      continue;  // the new communicator finds out
    }
  }
  conclude(*attempt, verdict.bytes());
}

Task<> Regroup::follow(std::shared_ptr<Attempt> attempt) {
  const int leader = attempt->members[0];
  while (true) {
    co_await context_.reactor.sleep(after(check_seconds));
    if (attempt->paired || attempt->settled) co_return;
    const bool gone = co_await inquiry_.is_gone(leader);
    if (attempt->paired) co_return;
    if (gone) attempt->fail(loss(leader, "it no longer listens"));
    if (running_now() < attempt->deadline) continue;
    attempt->fail({RINGLET_ERROR_TIMEOUT,
                   fmt::format("shrink failed: {} did not call it in time, or excludes this rank",
                               context_.roster.describe(leader)),
                   {leader}});
  }
}

Task<> Regroup::answer(Connection connection, int leader, Reader request) {
  const std::vector<int> theirs = request.get_list<int>();
  std::shared_ptr<Attempt> attempt;
  while (!attempt || attempt->settled || attempt->paired) {
    co_await context_.reactor.sleep(
        after(has_input(connection) ? check_seconds / 4 : poll_seconds));
    attempt = attempt_;
    if (!attempt || attempt->settled || attempt->paired || attempt->members[0] == leader) continue;
    // The caller may have seen this rank's leader die, and be on its next attempt already.
    const bool gone = co_await inquiry_.is_gone(attempt->members[0]);
    if (gone) attempt->fail(loss(attempt->members[0], "it no longer listens"));
  }
  // The leader gave that attempt up before this rank came, and this rank means another.
  if (theirs != attempt->excluded && has_input(connection)) co_return;
  attempt->paired = true;
  connection.send_now(
      Writer().put_list(attempt->excluded).put_text(attempt->info.encode()).bytes());
  if (theirs != attempt->excluded) co_return attempt->fail(difference(*attempt, leader, theirs));
  try {
    const std::string verdict = co_await connection.receive(
        after(verdict_seconds, attempt->deadline) + time_suspended(), largest_roster);
    conclude(*attempt, verdict);
  } catch (const Error& error) {
    attempt->fail(loss(leader, error));
  }
}

void Regroup::conclude(Attempt& attempt, std::string_view verdict) const {
  Reader reader(verdict);
  const std::string fault = reader.get_text();
  if (!fault.empty()) return attempt.fail(Notice::decode(fault, context_.roster.size()).error);
  Roster roster{0, {}, context_.roster.secret.derive(Writer().put(reader.get<Secret>()).bytes())};
  for (const int member : attempt.members) {
    if (member == context_.roster.rank) roster.rank = roster.size();
    roster.peers.push_back(PeerInfo::decode(reader.get_text()));
  }
  if (!std::exchange(attempt.settled, true)) attempt.outcome.set_value(std::move(roster));
}

}  // namespace ringlet::core
