#include "control/voter.hpp"

namespace ringlet::core {

std::uint64_t Voter::begin(Vote vote) {
  const std::lock_guard lock(mutex_);
  if (stopped_) throw Error(*stopped_);
  vote_ = std::move(vote);
  promised_ = accepted_ballot_ = 0;
  accepted_ = {};
  return ++begun_;
}

Response Voter::respond(const Motion& motion) {
  using Kind = Response::Kind;
  const std::lock_guard lock(mutex_);
  if (motion.kind == Motion::Kind::decide && motion.number > decided_number_) {
    decided_ = motion.decision;
    decided_number_ = motion.number;
  }
  if (decided_number_ >= motion.number) return {Kind::decided, 0, decided_};
  if (stopped_) return {Kind::stopped};
  if (begun_ != motion.number) return {Kind::not_begun};
  if (motion.kind == Motion::Kind::watch) return {Kind::undecided};
  if (motion.ballot < promised_) return {Kind::outbid, promised_};
  promised_ = motion.ballot;
  if (motion.kind == Motion::Kind::prepare)
    return {Kind::granted, accepted_ballot_, accepted_, vote_};
  accepted_ = motion.decision;
  accepted_ballot_ = motion.ballot;
  return {Kind::granted};
}

std::optional<Decision> Voter::decision(std::uint64_t number) const {
  const std::lock_guard lock(mutex_);
  return decided_number_ >= number ? std::optional(decided_) : std::nullopt;
}

void Voter::stop(const Error& reason) {
  const std::lock_guard lock(mutex_);
  if (!stopped_) stopped_ = reason;
}

}  // namespace ringlet::core
