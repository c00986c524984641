// Point-to-point calls, matched by source and tag.
//
// A small message goes at once (eager), and waits at the receiver if no receive matches it yet. A
// large one sends only an offer. The matching receive accepts, and the data then follows in pieces,
// one message after another in the order of acceptance. A link is read only while some call has a
// use for it, so a sender that runs ahead is held back.
#pragma once

#include <deque>
#include <list>
#include <map>

#include "runtime/host/links.hpp"

namespace ringlet::core {

class Matcher {
 public:
  // Complete operations are pushed on `finished`.
  Matcher(Links& links, OperationQueue& finished, int rank, std::size_t piece_bytes);

  void start(Operation& operation);
  // A peer has made a link, so a receive from any source has one more place to look.
  void meet(int peer) { peers_[peer]; }
  // As Executor::advance.
  bool advance();
  bool idle() const { return pending_.empty(); }
  const std::vector<Operation*>& pending() const { return pending_; }
  // Gives up every pending operation, as finished.
  void drop_all();

 private:
  struct Peer {
    OperationQueue unannounced;
    OperationQueue offered;
    OperationQueue sending;
    std::deque<std::pair<Ticket, Operation*>> sent;  // until their last frames are returned
    std::deque<std::pair<std::uint32_t, Operation*>> accepts;  // yet to be sent
    OperationQueue receiving;
    std::uint32_t offers = 0;
  };

  struct Unmatched {
    int source;
    FrameHeader header;
    std::vector<std::byte> payload;
    Operation* own_send = nullptr;  // a large message from this rank itself
  };

  void send_to_self(Operation& send);
  bool write(int rank, Peer& peer, Link& link);
  bool read(int rank, Peer& peer, Link& link);
  void put(Link& link, Peer& peer, Operation& send, FrameKind kind, std::size_t bytes);
  void arrive(int source, const FrameHeader& header, const std::byte* payload, Operation* own_send);
  void match(Operation& receive, int source, const FrameHeader& header, const std::byte* payload,
             Operation* own_send);
  Operation* reader_of(int rank, const Peer& peer) const;
  void finish(Operation& operation);

  Links& links_;
  OperationQueue& finished_;
  int rank_;
  std::size_t piece_bytes_;
  std::size_t eager_bytes_;
  std::map<int, Peer> peers_;
  OperationQueue posted_;
  std::list<Unmatched> unmatched_;
  std::vector<Operation*> pending_;
};

}  // namespace ringlet::core
