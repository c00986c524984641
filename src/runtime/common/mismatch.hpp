// The errors for a frame that is not what its receiver expects, on the host or on a GPU.
#pragma once

#include "control/call_sequence.hpp"
#include "runtime/common/call.hpp"

namespace ringlet::core {

// Each side's label is shown if it is the one that its signature names.
struct Mismatch {
  int rank;
  Signature mine;
  int peer;
  Signature theirs;
  std::string_view label;
  std::string_view their_label = label;
};

// `earlier` is this rank's record of the call that the peer's frame belongs to, if it has one.
Error collective_mismatch(const Mismatch& mismatch,
                          const std::optional<CallSequence::Record>& earlier);
Error message_mismatch(const Mismatch& mismatch, std::int64_t tag);

}  // namespace ringlet::core
