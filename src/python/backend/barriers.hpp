// The backend's barriers.
#pragma once

#include <ATen/ops/zeros.h>

#include "messages.hpp"

namespace ringlet::pytorch {

inline WorkPointer Backend::barrier(const c10d::BarrierOptions& options) {
  const Launch launch = describe(OpType::BARRIER, options);
  // Before the barrier itself, so that a rank that leaves it knows that every GPU is done.
  if (!group_->streams.await_for_barrier(after(launch.timeout))) {
    const std::string reason = "a barrier on rank " + std::to_string(rank_) +
                               " timed out waiting for earlier work on its GPU";
    // A kernel's own failure says more.
    if (const std::exception_ptr error = group_->failure()) std::rethrow_exception(error);
    group_->abort(reason.c_str());
    fail(reason);
  }
  // As with Gloo, the outputs of earlier collectives are in place afterwards, waited for or not.
  Buffers buffers;
  for (const std::shared_ptr<Call>& call : group_->unfinished()) {
    if (call->number() == Call::kUnordered) continue;
    buffers.on_success([call] { call->finish(Call::kForever); });
  }
  return run(launch, buffers,
             [](Context c) { return ringlet_barrier(c.comm, c.options, c.request); });
}

// Beyond what a program's tags can hold.
inline constexpr int64_t kRollCallTag = int64_t{1} << 40;

inline bool completes_by(const WorkPointer& work, Deadline deadline) {
  return static_cast<Work&>(*work).await(deadline) && work->wait();
}

// Gives a flag for each rank, set if it is missing. A rank that comes late gets the same answer.
inline at::Tensor Backend::take_roll(Deadline deadline) {
  const at::Tensor nothing = at::empty({0}, at::kBool);
  at::Tensor missing = at::zeros({size_}, at::kBool);
  bool* const flags = missing.data_ptr<bool>();
  if (rank_ != 0) {
    transmit(nothing, 0, kRollCallTag);
    if (completes_by(receive(OpType::RECV, missing, 0, kRollCallTag), deadline)) return missing;
    at::Tensor leader = at::zeros({size_}, at::kBool);
    leader.data_ptr<bool>()[0] = true;
    return leader;
  }
  std::vector<WorkPointer> works(size_);
  for (int rank = 1; rank < size_; ++rank)
    works[rank] = receive(OpType::RECV, nothing, rank, kRollCallTag);
  for (int rank = 1; rank < size_; ++rank) flags[rank] = !completes_by(works[rank], deadline);
  for (int rank = 1; rank < size_; ++rank) works[rank] = transmit(missing, rank, kRollCallTag);
  for (int rank = 1; rank < size_; ++rank) {
    if (!flags[rank]) works[rank]->wait();
  }
  return missing;
}

// It always names every rank that is missing, and leaves the group usable.
inline void Backend::monitoredBarrier(const c10d::BarrierOptions& options,
                                      bool /*wait_all_ranks*/) {
  launcher_.refuse_in_batch("a monitored barrier");
  const std::chrono::milliseconds timeout =
      options.timeout.count() >= 0 ? options.timeout : options_->timeout;
  // Rank 0 may come at the end of the time, and then wait as long again.
  const at::Tensor missing =
      take_roll(after(rank_ == 0 ? timeout : 2 * timeout + std::chrono::seconds(1)));
  std::vector<int> ranks;
  for (int rank = 0; rank < size_; ++rank) {
    if (missing.data_ptr<bool>()[rank]) ranks.push_back(rank);
  }
  if (ranks.empty()) return;
  throw Failure(c10::str(ranks.size() == 1 ? "rank " : "ranks ", c10::Join(", ", ranks),
                         " did not reach monitored_barrier within ", to_seconds(timeout), " s"),
                ranks);
}

}  // namespace ringlet::pytorch
