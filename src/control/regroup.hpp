// Makes the roster of a smaller communicator over the control plane alone, so that it works after a
// failure. The lowest rank that stays calls each of the others, collects their peer infos, and
// answers with all of them or with why there will be no communicator.
#pragma once

#include <future>

#include "control/inquiry.hpp"

namespace ringlet::core {

class Regroup {
 public:
  Regroup(ControlContext& context, Inquiry& inquiry) : context_(context), inquiry_(inquiry) {}

  // From any thread but the reactor's. Blocks. `excluded` is sorted, and the deadline is in running
  // time.
  Roster shrink(const std::vector<int>& excluded, const PeerInfo& info, Deadline deadline);

  // On the reactor's thread.
  Task<> answer(Connection connection, int leader, Reader request);

 private:
  struct Attempt {
    std::vector<int> excluded;
    std::vector<int> members;
    PeerInfo info;
    Deadline deadline;
    std::promise<Roster> outcome = {};
    bool paired = false;  // with a leader's call
    bool settled = false;

    void fail(const Error& error);
  };
  struct Replies;

  Task<> take_part(std::shared_ptr<Attempt> attempt);
  Task<> watch_for_losses(const Attempt& attempt, Replies& state);
  Task<> lead(std::shared_ptr<Attempt> attempt);
  Task<> call_member(const Attempt& attempt, int member, Replies& state);
  Task<> follow(std::shared_ptr<Attempt> attempt);
  void conclude(Attempt& attempt, std::string_view verdict) const;
  Error difference(const Attempt& attempt, int other, const std::vector<int>& theirs) const;
  Error loss(int member, std::string_view reason) const;
  Error loss(int member, const Error& error) const;

  ControlContext& context_;
  Inquiry& inquiry_;
  std::mutex one_at_a_time_;
  std::shared_ptr<Attempt> attempt_;
};

}  // namespace ringlet::core
