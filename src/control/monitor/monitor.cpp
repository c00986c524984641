#include "control/monitor/monitor.hpp"

#include "base/log.hpp"

namespace ringlet::core {
namespace {

constexpr double answer_seconds = 1;
constexpr int ranks_asked_at_once = 64;
// Rank 0 looks less and less often while all is well, and never at more ranks than this a second.
constexpr double first_look_seconds = 5;
constexpr double longest_look_seconds = 60;
constexpr double ranks_per_second = 50;

std::uint64_t microseconds(double seconds) { return static_cast<std::uint64_t>(seconds * 1e6); }

double get_seconds(Reader& reader) {
  return static_cast<double>(reader.get<std::uint64_t>()) / 1e6;
}

std::string describe(Counters::Wait::In in, const std::string& last_call) {
  if (in == Counters::Wait::In::collective) return fmt::format("call {},", last_call);
  return in == Counters::Wait::In::message ? "a send or receive" : "a call on its GPU";
}

Task<> fulfil(Monitor& monitor, std::shared_ptr<std::promise<Diagnosis>> promise) {
  try {
    const Survey survey = co_await monitor.survey();
    promise->set_value(survey.diagnosis);
  } catch (...) {
    promise->set_exception(std::current_exception());
  }
}

}  // namespace

Monitor::Monitor(ControlContext& context, const CallSequence& calls, const Counters& counters)
    : context_(context), calls_(calls), counters_(counters), history_(counters) {}

std::future<Diagnosis> Monitor::start_survey() {
  auto promise = std::make_shared<std::promise<Diagnosis>>();
  std::future<Diagnosis> future = promise->get_future();
  context_.tasks.post([this, promise = std::move(promise)] { return fulfil(*this, promise); });
  return future;
}

Account Monitor::own_account(Deadline end, double span) const {
  Account account = history_.account(end, span);
  const std::uint32_t latest = calls_.latest();
  const std::string last_call =
      fmt::format("#{}, {}", latest, calls_.find(latest).value_or(CallSequence::Record()).text);
  // The watchdog knows the call of a long wait. The counters know of short waits too, and whether a
  // pending message is what holds the rank up. A thread may wait for one in many short turns.
  const std::optional<Counters::Wait> current = counters_.current_wait();
  std::optional<CallSequence::LongWait> wait =
      calls_.longest_wait(current ? current->peer : counters_.last_message_peer());
  if (current && (!wait || (wait->is_message && wait->peer != current->peer)))
    wait = {describe(current->in, last_call), current->peer, current->seconds};
  // A receive may have been posted long before anything waited for it.
  if (current && wait->is_message)
    wait->seconds = std::min(wait->seconds, std::max(current->seconds, history_.seconds_held_up()));
  if (!wait) {
    account.activity = latest == 0 ? "is not waiting, and has made no collective call"
                                   : "is not waiting; its last collective call was " + last_call;
    return account;
  }
  account.awaited = wait->peer;
  account.awaited_seconds = std::max(wait->seconds, 0.0);
  account.activity = fmt::format(
      "has been in {} for {:.{}f} s, and waits for {}", wait->call, account.awaited_seconds,
      wait->seconds < 0.1 ? 3 : 1,
      wait->peer == CallSequence::nobody ? "any rank" : fmt::format("rank {}", wait->peer));
  return account;
}

Task<> Monitor::answer(Connection connection) {
  const Deadline deadline = after(answer_seconds);
  const std::string bytes = co_await connection.receive(deadline);
  Reader question(bytes);
  const Deadline end = after(-std::min(get_seconds(question), window_seconds.back()));
  const double span = std::max(get_seconds(question), History::sample_seconds);
  const std::string reply = own_account(end, span).encode();
  co_await connection.send(reply, deadline);
}

Task<Account> Monitor::ask(int peer, Deadline end, double span) {
  const Roster& roster = context_.roster;
  if (peer == roster.rank) co_return own_account(end, span);
  const Deadline deadline = after(answer_seconds);
  const std::string no_details;
  Account account;
  try {
    Connection connection = co_await context_.call(peer, roster.shares_host(peer), Purpose::account,
                                                   no_details, deadline);
    // Only now, so that the time taken to connect does not shift the peer's windows.
    const std::string question =
        Writer().put(microseconds(seconds_since(end))).put(microseconds(span)).bytes();
    co_await connection.send(question, deadline);
    const std::string reply = co_await connection.receive(deadline);
    account = Account::decode(reply, roster.size());
  } catch (const Error& error) {
    if (is_own_fault(error)) throw;
    account.silence = error.what();
    account.is_gone = Clock::now() < deadline || context_.errors.is_lost(peer);
  }
  co_return account;
}

Task<Survey> Monitor::survey() {
  const int ranks = context_.roster.size();
  const Deadline end = Clock::now();
  const double span = std::max(seconds_since(started_), History::sample_seconds);
  Survey survey;
  for (int first = 0; first < ranks; first += ranks_asked_at_once) {
    std::list<Task<Account>> questions;
    for (int rank = first; rank < std::min(first + ranks_asked_at_once, ranks); ++rank)
      questions.push_back(ask(rank, end, span));
    for (Task<Account>& question : questions) {
      Account account = co_await question;
      survey.accounts.push_back(std::move(account));
    }
  }
  survey.diagnosis = diagnose(context_.roster, survey.accounts, span);
  co_return survey;
}

Task<> Monitor::watch() {
  std::vector<Culprit> suspects;
  std::vector<Culprit> reported;
  std::uint64_t calls = 0;
  for (double pause = first_look_seconds; !context_.errors.failed();) {
    const Deadline next = after(std::max(pause, context_.roster.size() / ranks_per_second));
    co_await context_.reactor.sleep(next);
    const std::uint64_t calls_before = std::exchange(calls, counters_.totals().calls);
    if (calls == calls_before || !log_wants(RINGLET_LOG_WARNING)) continue;
    try {
      Survey found = co_await survey();
      std::vector<Culprit>& culprits = found.diagnosis.culprits;
      std::erase_if(culprits, [&](const Culprit& culprit) {
        const auto is_it = [&](const Culprit& other) { return culprit.is_like(other); };
        // The watchdog warns of a rank that does not come at all.
        if (culprit.kind == Culprit::Kind::absent_rank || std::ranges::any_of(reported, is_it))
          return true;
        if (std::ranges::none_of(suspects, is_it)) return false;
        reported.push_back(culprit);
        log(RINGLET_LOG_WARNING, "{}", context_.errors.named(culprit.text));
        return true;
      });
      suspects = std::move(culprits);
    } catch (...) {
      // A look is no reason to fail the communicator.
      log(RINGLET_LOG_DEBUG, "could not look for a slow rank: {}", current_error().what());
    }
    pause = suspects.empty() ? std::min(2 * pause, longest_look_seconds) : first_look_seconds;
  }
}

}  // namespace ringlet::core
