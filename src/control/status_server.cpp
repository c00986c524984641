#include "control/status_server.hpp"

#include <unistd.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "control/control_thread.hpp"

namespace ringlet::core {
namespace {

constexpr int ranks_asked_at_once = 64;
constexpr std::uint32_t calls_shown = 8;
constexpr double reader_seconds = 5;
constexpr double poll_seconds = 0.001;
constexpr double retry_seconds = 0.1;

std::string line_for(const Inquiry::Status& status) {
  if (status.silence)
    return fmt::format("{} ({})", status.gone ? "is gone" : "does not answer", *status.silence);
  if (!status.activity.empty()) return status.activity;
  if (status.latest == 0) return "is not waiting, and has made no collective call";
  return fmt::format("is not waiting; its last collective call was #{}, {}", status.latest,
                     status.latest_text);
}

bool is_own_user(const Descriptor& socket) {
  ucred caller{};
  socklen_t size = sizeof caller;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &caller, &size) == 0 &&
         (caller.uid == geteuid() || caller.uid == 0);
}

// It runs among the communicator's tasks, so that it ends if the communicator does.
Task<> fetch(Resident& resident, std::shared_ptr<std::string> text) {
  try {
    *text = co_await resident.describe_status();
  } catch (...) {
    // A report is no reason to fail the communicator.
    *text = fmt::format("cannot report on a communicator: {}\n", current_error().what());
  }
}

Task<> write_all(Reactor& reactor, const Descriptor& socket, std::string_view text) {
  const Deadline deadline = after(reader_seconds);
  while (!text.empty()) {
    const ssize_t count = send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL);
    if ((count < 0 && errno != EAGAIN) || Clock::now() >= deadline)
      fail(RINGLET_ERROR_PEER, "the reader has stopped");
    if (count >= 0) text.remove_prefix(count);
    if (count < 0) co_await reactor.ready(socket.get(), POLLOUT, deadline);
  }
}

Task<> report(ControlThread& thread, const Descriptor& socket) {
  const std::vector<std::uint64_t> keys = thread.keys();
  for (const std::uint64_t key : keys) {
    Resident* resident = thread.find(key);
    if (resident == nullptr || resident->context().roster.size() == 1) continue;
    const auto text = std::make_shared<std::string>();
    resident->context().tasks.spawn(fetch(*resident, text));
    while (text.use_count() > 1) co_await thread.reactor.sleep(after(poll_seconds));
    co_await write_all(thread.reactor, socket, *text);
  }
}

}  // namespace

std::string status_socket_prefix(int pid) { return fmt::format("ringlet-status-{}-", pid); }

Task<std::string> compose_status(ControlContext& context, Inquiry& inquiry,
                                 const CallSequence& calls) {
  const Roster& roster = context.roster;
  std::string text = fmt::format(
      "communicator {}of {} ranks\n",
      context.errors.name().empty() ? "" : quote(context.errors.name()) + " ", roster.size());
  if (context.errors.failed())
    text += fmt::format("  has failed: {}\n", context.errors.error().what());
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

Task<> serve_status(ControlThread& thread, const Descriptor& listener) {
  while (true) {
    try {
      const Descriptor socket = co_await accept_next(thread.reactor, listener);
      if (is_own_user(socket)) co_await report(thread, socket);
      continue;
    } catch (...) {
      log(RINGLET_LOG_DEBUG, "gave no status: {}", current_error().what());
    }
    co_await thread.reactor.sleep(after(retry_seconds));
  }
}

}  // namespace ringlet::core
