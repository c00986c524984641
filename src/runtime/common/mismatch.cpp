#include "runtime/common/mismatch.hpp"

#include "control/inquiry.hpp"

namespace ringlet::core {

Error collective_mismatch(const Mismatch& mismatch,
                          const std::optional<CallSequence::Record>& earlier) {
  const auto& [rank, mine, peer, theirs, label, their_label] = mismatch;
  if (theirs.call != mine.call) {
    // The peer's frame belongs to a call that this rank finished without it, or the reverse.
    if (earlier) return disagreement(theirs.call, rank, earlier->text, peer, describe(theirs, ""));
    const bool behind = static_cast<std::int32_t>(theirs.call - mine.call) < 0;
    if (behind)
      return disagreement(theirs.call, rank,
                          fmt::format("something that took nothing from rank {}", peer), peer,
                          describe(theirs, ""));
    return disagreement(mine.call, rank, describe(mine, label), peer,
                        fmt::format("something that sent rank {} nothing, and went on to #{}, {}",
                                    rank, theirs.call, describe(theirs, "")));
  }
  std::string text = describe(theirs, their_label);
  if (theirs == mine) text += " with other counts";
  Error error = disagreement(mine.call, rank, describe(mine, label), peer, text);
  if (!is_uneven(mine.collective)) return error;
  return error.reworded(fmt::format("{}, counting the block that rank {} sends to rank {}",
                                    error.what(), peer, rank));
}

Error message_mismatch(const Mismatch& mismatch, std::int64_t tag) {
  const auto& [rank, mine, peer, theirs, label, their_label] = mismatch;
  return {RINGLET_ERROR_MISMATCH,
          fmt::format("a message with tag {} differs: rank {} called {}, but rank {} called {}",
                      tag, peer, describe(theirs, their_label), rank, describe(mine, label)),
          {rank, peer}};
}

}  // namespace ringlet::core
