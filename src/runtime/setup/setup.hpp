// The ways to make a communicator. Each returns once all of its ranks have arrived.
#pragma once

#include "runtime/communicator.hpp"

namespace ringlet::core {

using SharedCommunicator = std::shared_ptr<Communicator>;

ringlet_id_t create_id(const Settings& settings);

SharedCommunicator set_up_alone(const Configuration& configuration);
SharedCommunicator set_up_from_id(const Configuration& configuration, const ringlet_id_t& id,
                                  int rank, int size);
SharedCommunicator set_up_from_environment(const Configuration& configuration);
SharedCommunicator set_up_at(const Configuration& configuration, std::string_view root, int rank,
                             int size);
SharedCommunicator set_up_from_store(const Configuration& configuration,
                                     const ringlet_store_t& store, int rank, int size);
// Works after a failure too. `excluded` is sorted, and lacks this rank.
SharedCommunicator shrink(Communicator& parent, const Configuration& configuration,
                          const std::vector<int>& excluded);
// Only rank 0's id counts.
SharedCommunicator grow(Communicator& parent, const Configuration& configuration,
                        const ringlet_id_t& id, int size);
// Null for RINGLET_NO_COLOR.
SharedCommunicator split(Communicator& parent, const Configuration& configuration, int color,
                         int key);

}  // namespace ringlet::core
