// A communicator's links as its driver sees them, and the list of what it is waiting for.
#pragma once

#include "control/link_broker.hpp"
#include "runtime/common/call.hpp"

namespace ringlet::core {

struct Wait {
  Link* link;  // null while it is being made
  int peer;
  unsigned interests;
  bool of_collective = false;  // and not of a message
};

// Thrown with a message that already says where, unlike an Error from a link or the system.
struct Verdict : Error {
  using Error::Error;
  explicit Verdict(const Error& error) : Error(error) {}
};

// Thrown when a peer that has failed took back what it had lent. Its notice says why.
struct Withdrawn : std::exception {
  explicit Withdrawn(int rank) : peer(rank) {}
  int peer;
};

inline const Frame* receive_frame(Link& link, int peer, std::span<std::byte> landing) {
  try {
    return link.receive(landing);
  } catch (...) {
    rethrow_from(peer);
  }
}

inline void release_frame(Link& link, int peer) {
  if (!link.release()) throw Withdrawn{peer};
}

class Links {
 public:
  Links(LinkBroker& broker, int ranks) : broker_(broker), entries_(ranks * channel_count) {}

  // Null until it is made. The first call asks for it.
  Link* get(int peer, int channel) {
    Entry& entry = entries_[peer * channel_count + channel];
    if (!entry.link && !std::exchange(entry.requested, true)) broker_.request({peer, channel});
    return entry.link.get();
  }

  // The same, without asking.
  Link* find(int peer, int channel) const {
    return entries_[peer * channel_count + channel].link.get();
  }

  // Takes in the links that the broker has made, and gives each one's key to `adopted`.
  template <typename Visitor>
  bool adopt(Visitor adopted) {
    if (!broker_.has_news()) return false;
    for (auto& [key, link] : broker_.take_news()) {
      entries_[key.peer * channel_count + key.channel].link = std::move(link);
      adopted(key);
    }
    return true;
  }

  void abandon() {
    for (Entry& entry : entries_) {
      if (entry.link) entry.link->abandon();
    }
  }

  // Rebuilt by every pass.
  std::vector<Wait> waits;

 private:
  struct Entry {
    std::unique_ptr<Link> link;
    bool requested = false;
  };

  LinkBroker& broker_;
  std::vector<Entry> entries_;
};

}  // namespace ringlet::core
