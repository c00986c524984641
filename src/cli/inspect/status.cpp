#include <sys/socket.h>
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "cli/console.hpp"
#include "cli/inspect/inspect.hpp"
#include "cli/run/descendants.hpp"
#include "control/monitor/status_server.hpp"
#include "net/socket.hpp"

namespace ringlet::cli {
namespace {

using namespace core;
using Json = nlohmann::ordered_json;

constexpr double silence_seconds = 10;

struct StatusSocket {
  int pid;
  std::string name;

  bool operator==(const StatusSocket&) const = default;
};

std::set<std::string> status_sockets_of(int pid) {
  std::ifstream table(fmt::format("/proc/{}/net/unix", pid));
  std::set<std::string> names;
  for (std::string word; table >> word;) {
    if (word.starts_with('@' + status_socket_prefix(pid))) names.insert(word.substr(1));
  }
  return names;
}

// A rank's, or else those of the ranks that a launcher has started.
std::vector<StatusSocket> find_sockets(int pid) {
  std::vector<StatusSocket> sockets;
  const auto look_at = [&](int process) {
    for (const std::string& name : status_sockets_of(process)) sockets.push_back({process, name});
  };
  look_at(pid);
  if (!sockets.empty()) return sockets;
  for (const int process : descendants_of(pid)) look_at(process);
  // A stopped one would only be waited for, and its peers report on it.
  std::stable_partition(sockets.begin(), sockets.end(),
                        [](const auto& one) { return !is_stopped(one.pid); });
  return sockets;
}

std::string fetch(const StatusSocket& place, const std::string& request) {
  Reactor reactor;
  const Descriptor socket =
      reactor.finish(connect_local(reactor, place.name, after(silence_seconds)));
  // If this is cut short, some communicator is merely reported twice.
  send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL);
  shutdown(socket.get(), SHUT_WR);
  std::string text;
  while (true) {
    pollfd target{socket.get(), POLLIN, 0};
    sleep_on({&target, 1}, after(silence_seconds));
    if (target.revents == 0) {
      fail(RINGLET_ERROR_TIMEOUT, "process {} does not answer; if it is stopped, ask another rank",
           place.pid);
    }
    char buffer[4096];
    const ssize_t count = read(socket.get(), buffer, sizeof buffer);
    if (count <= 0) return text;
    text.append(buffer, count);
  }
}

struct Status {
  Json communicators = Json::array();
  std::string text;
  // Lines that are no JSON: why a report is missing, or all of it from an earlier release.
  std::string remarks;

  void add(const std::string& reply) {
    std::istringstream lines(reply);
    for (std::string line; std::getline(lines, line);) {
      if (!line.starts_with('{')) {
        remarks += line + '\n';
        continue;
      }
      Json parsed = Json::parse(line, nullptr, false);
      if (parsed.is_discarded()) fail(RINGLET_ERROR_PEER, "a process's answer was cut short");
      Json& communicator = communicators.emplace_back(std::move(parsed));
      text += communicator.at("text").get<std::string>();
      communicator.erase("text");
    }
  }
};

Status gather(int pid, const std::vector<StatusSocket>& sockets) {
  Status status;
  std::optional<Error> failure;
  for (const StatusSocket& socket : sockets) {
    if (!status.text.empty() && is_stopped(socket.pid)) break;
    std::string request = "json";
    for (const Json& seen : status.communicators) request += ' ' + seen.at("id").get<std::string>();
    try {
      status.add(fetch(socket, request));
    } catch (const Error& error) {
      failure = error;
    }
  }
  if (!status.text.empty() || !status.remarks.empty()) return status;
  if (failure) throw Error(*failure);
  fail(RINGLET_ERROR_SYSTEM, "process {} answers only its own user", pid);
}

// Labels and reasons are the job's text, and must not steer the terminal.
std::string harmless(std::string text) {
  for (char& letter : text) {
    if (letter != '\n' && (static_cast<unsigned char>(letter) < 0x20 || letter == 0x7f))
      letter = '?';
  }
  // U+0080 to U+009F are controls too.
  for (std::size_t at = 0; at + 1 < text.size(); ++at) {
    if (text[at] == '\xc2' && (text[at + 1] & 0xe0) == 0x80) text.replace(at, 2, "?");
  }
  return text;
}

std::string compose(const Status& status, bool as_json) {
  if (!as_json) return harmless(status.text + status.remarks);
  if (!status.remarks.empty())
    fail(RINGLET_ERROR_SYSTEM, "the job gives no JSON, but says: {}", harmless(status.remarks));
  return Json{{"version", 1}, {"communicators", status.communicators}}.dump() + '\n';
}

// Gives nothing while the job has no communicator, as during a restart or at its end.
std::optional<std::string> look_again(int pid, bool as_json) {
  const std::vector<StatusSocket> sockets = find_sockets(pid);
  if (sockets.empty()) return std::nullopt;
  try {
    return compose(gather(pid, sockets), as_json);
  } catch (const Error&) {
    if (find_sockets(pid) == sockets) throw;
    return std::nullopt;
  }
}

}  // namespace

int show_status(int pid, const StatusOptions& options) {
  const std::vector<StatusSocket> sockets = find_sockets(pid);
  if (sockets.empty() && access(fmt::format("/proc/{}", pid).c_str(), F_OK) != 0)
    fail(RINGLET_ERROR_SYSTEM, "there is no process {}", pid);
  if (sockets.empty()) {
    fail(RINGLET_ERROR_SYSTEM,
         "process {} has no communicator of two or more ranks, nor has any that it started", pid);
  }
  const bool redraws = options.watch_seconds && !options.json && isatty(STDOUT_FILENO) != 0;
  const std::string clear = redraws ? "\x1b[H\x1b[2J" : "";
  print(clear + compose(gather(pid, sockets), options.json));
  while (options.watch_seconds && !has_ended(pid)) {
    sleep_on({}, after(*options.watch_seconds));
    if (const std::optional<std::string> page = look_again(pid, options.json))
      print((redraws || options.json ? clear : "\n") + *page);
  }
  return 0;
}

}  // namespace ringlet::cli
