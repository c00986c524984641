// Makes the roster of a smaller communicator over the control plane alone, so that it works after a
// failure. The lowest rank that stays calls each of the others, collects their peer infos, and
// answers with all of them or with why there will be no communicator.
#pragma once

#include <future>

#include "control/inquiry.hpp"

namespace ringlet::core {

class Regroup {
 public:
  Regroup(Exchange& exchange, Inquiry& inquiry) : exchange_(exchange), inquiry_(inquiry) {}

  // From any thread but the reactor's. Blocks. `excluded` is sorted.
  Roster shrink(const std::vector<int>& excluded, const PeerInfo& info, Deadline deadline);

  // On the reactor's thread.
  Task<> answer(Connection connection, int leader, Reader request);

 private:
  struct Bid {
    std::vector<int> excluded;
    std::vector<int> members;
    PeerInfo info;
    Deadline deadline;
    std::promise<Roster> outcome = {};
    bool paired = false;  // with a leader's call
    bool settled = false;

    void fail(const Error& error);
  };
  struct Canvass;

  Task<> lead(std::shared_ptr<Bid> bid);
  Task<> canvass(const Bid& bid, int member, Canvass& state);
  Task<> follow(std::shared_ptr<Bid> bid);
  void conclude(Bid& bid, std::string_view verdict) const;
  Error difference(const Bid& bid, int other, const std::vector<int>& theirs) const;
  Error loss(int member, std::string_view reason) const;

  Exchange& exchange_;
  Inquiry& inquiry_;
  std::mutex one_at_a_time_;
  std::shared_ptr<Bid> bid_;
};

}  // namespace ringlet::core
