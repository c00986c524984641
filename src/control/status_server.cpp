#include "control/status_server.hpp"

#include <unistd.h>

#include "base/text.hpp"

namespace ringlet::core {
namespace {

constexpr int ranks_asked_at_once = 64;
constexpr std::uint32_t calls_shown = 8;
constexpr double reader_seconds = 5;

std::string line_for(const Inquiry::Status& status) {
  if (!status.silence.empty())
    return fmt::format("{} ({})", status.gone ? "is gone" : "does not answer", status.silence);
  if (!status.activity.empty()) return status.activity;
  if (status.latest == 0) return "is not waiting, and has made no collective call";
  return fmt::format("is not waiting; its last collective call was #{}, {}", status.latest,
                     status.latest_text);
}

Task<std::string> compose(Exchange& exchange, Inquiry& inquiry, const CallSequence& calls) {
  const Roster& roster = exchange.roster;
  std::string text = fmt::format(
      "communicator {}of {} ranks\n",
      exchange.errors.name().empty() ? "" : quote(exchange.errors.name()) + " ", roster.size());
  if (exchange.errors.failed())
    text += fmt::format("  has failed: {}\n", exchange.errors.error().what());
  for (int first = 0; first < roster.size(); first += ranks_asked_at_once) {
    std::list<Task<Inquiry::Status>> questions;
    for (int rank = first; rank < std::min(first + ranks_asked_at_once, roster.size()); ++rank)
      questions.push_back(inquiry.ask(rank, 0));
    int rank = first;
    for (Task<Inquiry::Status>& question : questions) {
      const Inquiry::Status status = co_await question;
      text += fmt::format("  {} {}\n", roster.describe(rank++), line_for(status));
    }
  }
  const std::uint32_t latest = calls.latest();
  if (latest != 0) text += fmt::format("  rank {}'s last collective calls:\n", roster.rank);
  for (std::uint32_t age = calls_shown; age-- > 0;) {
    if (const auto record = calls.find(latest - age))
      text += fmt::format("    #{} {}\n", latest - age, record->text);
  }
  co_return text;
}

bool is_own_user(const Descriptor& socket) {
  ucred caller{};
  socklen_t size = sizeof caller;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &caller, &size) == 0 &&
         (caller.uid == geteuid() || caller.uid == 0);
}

}  // namespace

std::string status_socket_prefix(int pid) { return fmt::format("ringlet-status-{}-", pid); }

Task<> serve_status(Exchange& exchange, Inquiry& inquiry, const CallSequence& calls) {
  const auto unique = std::bit_cast<std::array<std::uint64_t, 4>>(Secret::random());
  const Descriptor listener =
      listen_local(fmt::format("{}{:016x}", status_socket_prefix(getpid()), unique[0]));
  while (true) {
    const Descriptor socket = co_await accept_next(exchange.reactor, listener);
    if (!is_own_user(socket)) continue;
    const std::string text = co_await compose(exchange, inquiry, calls);
    const Deadline deadline = after(reader_seconds);
    for (std::string_view rest = text; !rest.empty() && Clock::now() < deadline;) {
      const ssize_t count = send(socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
      if (count < 0 && errno != EAGAIN) break;
      if (count >= 0) rest.remove_prefix(count);
      if (count < 0) co_await exchange.reactor.ready(socket.get(), POLLOUT, deadline);
    }
  }
}

}  // namespace ringlet::core
