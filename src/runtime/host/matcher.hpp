// Point-to-point calls, matched by source and tag.
//
// A small message goes at once (eager), and waits at the receiver if no receive matches it yet. A
// large one sends only an offer. The matching receive accepts, and the data then follows in pieces,
// one message after another in the order of acceptance. A link is read only while some call has a
// use for it, so a sender that runs ahead is held back.
//
// Eager messages are paid for with credit, which the receiver returns as they are matched. A sender
// that has none left offers small messages too, so a receiver holds only so much for each peer.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <tuple>

#include "runtime/host/links.hpp"

namespace ringlet::core {

class Matcher {
 public:
  // Complete operations are pushed on `finished`.
  Matcher(Links& links, OperationQueue& finished, int rank, std::size_t piece_bytes);

  void start(Operation& operation);
  // A peer has made a link, so a receive from any source has one more place to look.
  void meet(int peer) { peers_[peer]; }
  // Asks for the link to a call's peer. That fails the communicator if the peer is gone, so a
  // receive that is not yet timed leaves it to the sender.
  void seek(int peer);
  // As Executor::advance.
  bool advance();
  bool idle() const { return pending_.empty(); }
  // Oldest first.
  const std::list<Operation*>& pending() const { return pending_; }
  // Fails the receives that nothing has matched and nobody has waited for.
  void cancel_standing_receives();
  // Gives up every pending operation, as finished.
  void drop_all();

 private:
  struct Peer {
    OperationQueue unannounced;
    std::map<std::uint32_t, Operation*> offered;  // by the offer's number
    OperationQueue sending;
    std::deque<std::pair<Ticket, Operation*>> sent;  // until their last frames are returned
    std::deque<std::pair<std::uint32_t, Operation*>> accepts;  // yet to be sent
    OperationQueue receiving;
    std::uint32_t offers = 0;
    // A label is spelled out ahead of its message, unless it is the last one that was.
    std::string label_sent;
    std::string label_received;
    // Running totals of credit: for this rank's messages, and for the peer's.
    std::uint64_t spent = 0;
    std::uint64_t refunded = 0;
    std::uint64_t matched = 0;
    std::uint64_t returned = 0;
  };

  // An eager message, or an offer.
  struct Message {
    int source;
    FrameHeader header;
    const std::byte* payload;
    std::string_view label;
    Operation* own_send = nullptr;  // of an offer from this rank itself
  };

  // With its own copies of the payload and the label.
  struct Unmatched {
    Message message;
    std::vector<std::byte> payload;
    std::string label;
  };

  // A source and a tag, either of which may be a wildcard, and a number that grows with time.
  using Key = std::tuple<int, std::int64_t, std::uint64_t>;

  void receive(Operation& operation);
  void send_to_self(Operation& send);
  bool pay_for_eager(Peer& peer, const Operation& send) const;
  bool write(int rank, Peer& peer, Link& link);
  bool write_frame(int rank, Peer& peer, Link& link);
  bool announce(int rank, Peer& peer, Link& link);
  bool has_room(int rank, Link& link, std::size_t bytes);
  void put(Link& link, Peer& peer, Operation& send, FrameKind kind, std::size_t bytes);
  static void put_note(Link& link, Peer& peer, const FrameHeader& header, std::string_view text);
  void return_credit(int rank, Peer& peer);
  bool awaits_frame(int rank, const Peer& peer) const;
  bool read(int rank, Peer& peer, Link& link);
  bool read_frame(int rank, Peer& peer, Link& link);
  void arrive(const Message& message);
  void match(Operation& receive, const Message& message);
  void finish(Operation& operation);

  Links& links_;
  OperationQueue& finished_;
  int rank_;
  std::size_t piece_bytes_;
  std::size_t eager_bytes_;
  std::map<int, Peer> peers_;
  std::uint64_t clock_ = 0;
  std::map<Key, Operation*> posted_;
  // Each is there under the four keys that a receive could find it by.
  std::map<Key, std::shared_ptr<Unmatched>> unmatched_;
  std::list<Operation*> pending_;
};

}  // namespace ringlet::core
