// Keeps a process's streams alive. When a stream's socket breaks or falls silent, either end dials
// the other's listener, on the stream's own path first and then on any. A stream that had to move
// goes home once its path works again. It all runs on one reactor, whether or not a rank is in a
// call.
//
// On each new connection the end that first dialed, the *leader*, speaks first. So it alone decides
// which of two that cross takes over.
#pragma once

#include <list>
#include <map>

#include "net/stream.hpp"

namespace ringlet::core {

struct MendingTerms {
  Endpoint peer;       // where the other process listens
  double timeout = 0;  // for which the stream may be without any path
  std::string name;    // such as "rank 0's link to rank 3"
  // On the reactor's thread, when the stream has a new socket, or room, or has ended.
  std::function<void(const Stream&)> on_change;
  const void* owner = nullptr;
};

// Everything is in a task, or under a Pause.
class Mender {
 public:
  explicit Mender(Reactor& reactor) : reactor_(reactor) {}

  // Both ends call this for the same TCP connection. The stream is kept until it is spent or ends.
  std::shared_ptr<Stream> adopt(Connection connection, MendingTerms terms);
  // That owner hears of no more changes. Its streams are still mended.
  void forget(const void* owner) noexcept;

  // For the listener. Nothing unless the key is that of a stream which could go on.
  std::optional<Identity> identity_of(std::uint64_t key);
  void answer(std::uint64_t key, Connection connection);

 private:
  struct Entry {
    std::shared_ptr<Stream> stream;
    MendingTerms terms;
    Identity own;  // as the peer dials it
    Identity theirs;
    bool leads = false;
    Path home;
    Path path;                     // of the current socket
    std::uint64_t generation = 0;  // the leader's number for the current socket
    std::uint64_t attempts = 0;    // the leader's
    bool is_exchanging = false;    // the leader has spoken, and awaits the reply
    std::string complaint;         // what is wrong with the current socket, if this end knows
    Deadline next_trip_home;
    // Last, because they use the rest.
    std::optional<Task<>> dialing;
    std::optional<Task<>> pushing;
    std::list<Task<>> answering;
  };

  Task<> run();
  bool tend(Entry& entry);
  Task<> repair(Entry& entry, Stream::Trouble trouble);
  Task<> go_home(Entry& entry);
  Task<> take_call(Entry& entry, Connection connection);
  Task<> push(Entry& entry);
  Task<> lead(Entry& entry, Connection connection, bool is_planned);
  Task<> follow(Entry& entry, Connection connection);
  void carry_on(Entry& entry, Connection connection, const Path& path, Stream::Progress peer,
                bool is_quiet);
  bool is_news(const Path& failed);

  Reactor& reactor_;
  std::shared_ptr<const Doorbell> alarm_;
  std::map<std::uint64_t, Entry> entries_;    // by their own keys
  std::map<std::string, Deadline> failures_;  // when each path last failed
  std::optional<Task<>> running_;
};

}  // namespace ringlet::core
