// The ways to make a communicator. Each returns once all of its ranks have arrived.
//
// A rank that meets a limit of its own process blames itself, and tells the others before it
// throws. They would otherwise wait for it until their timeout.
#pragma once

#include <functional>

#include "runtime/communicator.hpp"

namespace ringlet::core {

using SharedCommunicator = std::shared_ptr<Communicator>;
// Reading the configuration can meet such a limit too, so it is part of set-up. It may run twice.
using Configure = std::function<Configuration()>;

ringlet_id_t create_id(const Settings& settings);

SharedCommunicator set_up_alone(const Configuration& configuration);
SharedCommunicator set_up_from_id(const Configure& configure, const ringlet_id_t& id, int rank,
                                  int size);
SharedCommunicator set_up_from_environment(const Configure& configure);
SharedCommunicator set_up_at(const Configure& configure, std::string_view root, int rank, int size);
SharedCommunicator set_up_from_store(const Configure& configure, const ringlet_store_t& store,
                                     int rank, int size);
// Works after a failure too. `excluded` is sorted, and lacks this rank.
SharedCommunicator shrink(Communicator& parent, const Configuration& configuration,
                          const std::vector<int>& excluded);
// The same, without the ranks that an agreement finds lost. It fails the parent.
SharedCommunicator recover(Communicator& parent, const Configuration& configuration);

// In these two, a fault of this rank also fails the parent.

// Only rank 0's id counts.
SharedCommunicator grow(Communicator& parent, const Configure& configure, const ringlet_id_t& id,
                        int size);
// Null for RINGLET_NO_COLOR.
SharedCommunicator split(Communicator& parent, const Configure& configure, int color, int key);

}  // namespace ringlet::core
