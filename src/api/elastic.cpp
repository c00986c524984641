// The entry points of agreement. ringlet_comm_recover is with the others that make communicators.
#include "ringlet/elastic.h"

#include "api/boundary.hpp"
#include "api/group.hpp"
#include "runtime/internal_calls.hpp"

using namespace ringlet::core;

ringlet_result_t ringlet_comm_agree(ringlet_comm_t comm, int vote, double timeout, int* verdict) {
  return boundary(__func__, [&] {
    required(verdict, "verdict") = 0;
    Communicator& communicator = communicator_of(comm);
    const double seconds =
        read_timeout(timeout, communicator.configuration.settings.timeout, "timeout");
    if (in_group()) fail(RINGLET_ERROR_INVALID_USAGE, "an agreement cannot be part of a group");
    constexpr std::string_view label = "ringlet_comm_agree";
    const auto all_true = [&](bool own) {
      std::uint64_t least = own ? 1 : 0;
      keep_least(communicator, {&least, 1}, label, seconds);
      return least != 0;
    };
    const Agreement::Collectives collectives{all_true,
                                             [&] { barrier(communicator, label, seconds); }};
    const Decision decision =
        communicator.control().agreement().reach({vote != 0}, seconds, &collectives);
    if (!decision.peer_infos.empty()) throw agree_against_recover();
    *verdict = decision.yes ? 1 : 0;
  });
}

int ringlet_comm_lost_ranks(ringlet_comm_t comm, const int** ranks) {
  if (comm == nullptr) return -1;
  const std::vector<int>& lost = comm->communicator->control().agreement().lost();
  if (ranks != nullptr) *ranks = lost.data();
  return static_cast<int>(lost.size());
}
