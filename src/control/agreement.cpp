#include "control/agreement.hpp"

#include <algorithm>

#include "base/running_time.hpp"

namespace ringlet::core {
namespace {

constexpr double exchange_seconds = 60;

}  // namespace

Error agree_against_recover() {
  return {RINGLET_ERROR_MISMATCH,
          "some ranks called ringlet_comm_agree where others called ringlet_comm_recover"};
}

Agreement::Agreement(ControlContext& context)
    : context_(context), suspended_before_(time_suspended()) {}

Decision Agreement::reach(Vote vote, double timeout, const Collectives* collectives) {
  const std::lock_guard lock(one_at_a_time_);
  const Roster& roster = context_.roster;
  const Clock::duration suspended = time_suspended();
  const Deadline deadline = after(timeout, running_now());
  const bool yes = vote.yes;
  const std::uint64_t number = voter_.begin(std::move(vote));
  try {
    if (collectives != nullptr && !context_.errors.failed())
      try_unanimously(number, yes, *collectives);
    if (!voter_.decision(number)) run_consensus(number, deadline);
    Decision decision = voter_.decision(number).value();
    lost_ = decision.lost;
    suspended_before_ = suspended;
    if (!decision.excludes(roster.rank)) return decision;
    throw Error(RINGLET_ERROR_PEER,
                fmt::format("{} stops: it did not answer in time, and the other ranks have agreed "
                            "to go on without it",
                            roster.describe(roster.rank)),
                {roster.rank});
  } catch (...) {
    voter_.stop(current_error());
    context_.errors.fail_here(current_error());
    throw;
  }
}

void Agreement::try_unanimously(std::uint64_t number, bool yes, const Collectives& collectives) {
  try {
    Motion motion{Motion::Kind::accept, number, unanimous_ballot};
    motion.decision.yes = collectives.all_true(yes);
    // Only a leader can have come between, and its call has failed the communicator.
    if (voter_.respond(motion).kind != Response::Kind::granted) return;
    collectives.barrier();
    motion.kind = Motion::Kind::decide;
    voter_.respond(motion);
  } catch (...) {
    context_.errors.fail_here(current_error());  // does nothing if the error has stuck already
  }
}

void Agreement::run_consensus(std::uint64_t number, Deadline deadline) {
  Consensus::Terms terms{number, {}, deadline, suspended_before_};
  for (int rank = 0; rank < context_.roster.size(); ++rank) {
    if (!std::ranges::binary_search(lost_, rank)) terms.members.push_back(rank);
  }
  auto outcome = std::make_shared<std::promise<void>>();
  std::future<void> ended = outcome->get_future();
  // If the task cannot start, the promise is destroyed, and so this does not wait for ever.
  context_.tasks.post(
      [this, terms, outcome = std::move(outcome)] { return take_part(terms, outcome); });
  ended.get();
}

Task<> Agreement::take_part(Consensus::Terms terms, std::shared_ptr<std::promise<void>> outcome) {
  context_.reactor.notify(&voter_);  // for the responses that are held back
  try {
    Consensus consensus(context_, voter_, std::move(terms));
    co_await consensus.run();
    outcome->set_value();
  } catch (...) {
    outcome->set_exception(std::make_exception_ptr(current_error()));
  }
}

Task<> Agreement::answer(Connection connection, Reader request) {
  const int ranks = context_.roster.size();
  // The mesh may be too broken to have brought it, and this rank may still be waiting in a call.
  const Notice failure{Notice::Kind::failure, Notice::decode(request.get_text(), ranks).error};
  context_.errors.hear(failure);
  const std::string bytes = co_await connection.receive(after(exchange_seconds), largest_roster);
  const Motion motion = Motion::decode(bytes, ranks);
  Response response = voter_.respond(motion);
  if (motion.kind == Motion::Kind::decide) context_.reactor.notify(&voter_);
  for (const Deadline end = after(hold_seconds); response.is_provisional() && Clock::now() < end;) {
    co_await context_.reactor.wait_for(&voter_, end);
    response = voter_.respond(motion);
  }
  const std::string reply = response.encode();
  co_await connection.send(reply, after(exchange_seconds));
}

}  // namespace ringlet::core
