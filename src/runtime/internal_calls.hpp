// Calls that the library makes for itself. Each blocks, and throws the call's error.
#pragma once

#include "runtime/communicator.hpp"

namespace ringlet::core {

// Every rank's bytes, by rank.
std::vector<std::string> share(Communicator& communicator, std::string own, std::string_view label,
                               double timeout);
// Leaves each element the least of all ranks'.
void keep_least(Communicator& communicator, std::span<std::uint64_t> values, std::string_view label,
                double timeout);
// `direction` is send or recv.
void pass_message(Communicator& communicator, Collective direction, int peer,
                  std::span<std::byte> bytes, std::string_view label, double timeout);
void barrier(Communicator& communicator, std::string_view label, double timeout);
// A barrier that bears the signature of a call on GPU memory, and takes its number.
void announce(Communicator& communicator, const Call& call);

}  // namespace ringlet::core
