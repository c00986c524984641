#include "control/regroup.hpp"

#include <algorithm>
#include <map>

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

struct Regroup::Canvass {
  std::map<int, Connection> connections;
  std::map<int, std::string> peers;
  std::optional<Error> fault;
};

void Regroup::Bid::fail(const Error& error) {
  if (!std::exchange(settled, true)) outcome.set_exception(std::make_exception_ptr(error));
}

Roster Regroup::shrink(const std::vector<int>& excluded, const PeerInfo& info, Deadline deadline) {
  const std::lock_guard lock(one_at_a_time_);
  const auto bid = std::make_shared<Bid>(Bid{excluded, {}, info, deadline});
  for (int rank = 0; rank < exchange_.roster.size(); ++rank) {
    if (!std::ranges::binary_search(excluded, rank)) bid->members.push_back(rank);
  }
  std::future<Roster> outcome = bid->outcome.get_future();
  exchange_.reactor.post([this, bid] {
    bid_ = bid;
    exchange_.reactor.spawn(bid->members[0] == exchange_.roster.rank ? lead(bid) : follow(bid));
  });
  if (outcome.wait_until(after(2 * verdict_seconds, deadline)) == std::future_status::timeout) {
    fail(RINGLET_ERROR_TIMEOUT, "shrink failed: this rank's control thread has stopped");
  }
  return outcome.get();
}

Error Regroup::difference(const Bid& bid, int other, const std::vector<int>& theirs) const {
  const int rank = exchange_.roster.rank;
  return {RINGLET_ERROR_MISMATCH,
          fmt::format("shrink failed: rank {} excludes {}, but rank {} excludes {}", rank,
                      list_of(bid.excluded), other, list_of(theirs)),
          {rank, other}};
}

Error Regroup::loss(int member, std::string_view reason) const {
  return {RINGLET_ERROR_PEER,
          fmt::format("shrink failed: {} is gone too ({}); exclude it as well",
                      exchange_.roster.describe(member), reason),
          {member}};
}

Task<> Regroup::canvass(const Bid& bid, int member, Canvass& state) {
  const std::string details = Writer().put_list(bid.excluded).bytes();
  try {
    Connection dialed = co_await exchange_.call(member, exchange_.roster.shares_host(member),
                                                Purpose::regroup, details, never);
    Connection& connection = state.connections.emplace(member, std::move(dialed)).first->second;
    const std::string reply = co_await connection.receive(never, 2 * Connection::small_message);
    Reader reader(reply);
    const std::vector<int> theirs = reader.get_list<int>();
    if (theirs != bid.excluded && !state.fault) state.fault = difference(bid, member, theirs);
    state.peers[member] = PeerInfo::decode(reader.get_text()).encode();
  } catch (const Error& error) {
    if (!state.fault) state.fault = loss(member, error.what());
    state.peers[member] = "";
  }
}

Task<> Regroup::lead(std::shared_ptr<Bid> bid) {
  Canvass state;
  state.peers[exchange_.roster.rank] = bid->info.encode();
  std::list<Task<>> calls;
  for (std::size_t i = 1; i < bid->members.size(); ++i)
    calls.push_back(canvass(*bid, bid->members[i], state));
  for (Deadline end = bid->deadline;
       state.peers.size() < bid->members.size() && Clock::now() < end;) {
    if (bid->settled) co_return;  // by a rival leader's call
    if (state.fault) end = std::min(end, after(linger_seconds));
    co_await exchange_.reactor.sleep(after(poll_seconds));
  }
  calls.clear();

  std::vector<int> missing = bid->members;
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
  conclude(*bid, verdict.bytes());
}

Task<> Regroup::follow(std::shared_ptr<Bid> bid) {
  const int leader = bid->members[0];
  while (true) {
    co_await exchange_.reactor.sleep(after(check_seconds));
    if (bid->paired || bid->settled) co_return;
    const bool gone = co_await inquiry_.is_gone(leader);
    if (bid->paired) co_return;
    if (gone) bid->fail(loss(leader, "it no longer listens"));
    if (Clock::now() < bid->deadline) continue;
    bid->fail({RINGLET_ERROR_TIMEOUT,
               fmt::format("shrink failed: {} did not call it in time, or excludes this rank",
                           exchange_.roster.describe(leader)),
               {leader}});
  }
}

Task<> Regroup::answer(Connection connection, int leader, Reader request) {
  const std::vector<int> theirs = request.get_list<int>();
  std::shared_ptr<Bid> bid;
  while (!bid || bid->settled || bid->paired) {
    co_await exchange_.reactor.sleep(
        after(has_input(connection) ? check_seconds / 4 : poll_seconds));
    bid = bid_;
    if (!bid || bid->settled || bid->paired || bid->members[0] == leader) continue;
    // The caller may have seen this rank's leader die, and be on its next attempt already.
    const bool gone = co_await inquiry_.is_gone(bid->members[0]);
    if (gone) bid->fail(loss(bid->members[0], "it no longer listens"));
  }
  // The leader gave that attempt up before this rank came, and this rank means another.
  if (theirs != bid->excluded && has_input(connection)) co_return;
  bid->paired = true;
  connection.send_now(Writer().put_list(bid->excluded).put_text(bid->info.encode()).bytes());
  if (theirs != bid->excluded) co_return bid->fail(difference(*bid, leader, theirs));
  try {
    const std::string verdict =
        co_await connection.receive(after(verdict_seconds, bid->deadline), largest_roster);
    conclude(*bid, verdict);
  } catch (const Error& error) {
    bid->fail(loss(leader, error.what()));
  }
}

void Regroup::conclude(Bid& bid, std::string_view verdict) const {
  Reader reader(verdict);
  const std::string fault = reader.get_text();
  if (!fault.empty()) return bid.fail(Notice::decode(fault, exchange_.roster.size()).error);
  Roster roster{0, {}, exchange_.roster.secret.derive(Writer().put(reader.get<Secret>()).bytes())};
  for (const int member : bid.members) {
    if (member == exchange_.roster.rank) roster.rank = roster.size();
    roster.peers.push_back(PeerInfo::decode(reader.get_text()));
  }
  if (!std::exchange(bid.settled, true)) bid.outcome.set_value(std::move(roster));
}

}  // namespace ringlet::core
