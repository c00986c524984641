// Calls that do not run at once: those with a request, and those in this thread's open group.
#pragma once

#include "runtime/setup/setup.hpp"

namespace ringlet::core {

struct Deferred {
  SharedCommunicator communicator;
  std::shared_ptr<Operation> operation;
  bool has_request = false;  // of its own
  bool is_awaited = false;   // it has one, or its group has

  // For a call that the engine never sees.
  void settle(std::optional<Error> error) const {
    operation->error = std::move(error);
    operation->held_memory = {};
    operation->done = true;
    operation->started = true;
  }
};

bool in_group();

// Starts the call, or keeps it for the end of the group.
void defer(const SharedCommunicator& communicator, Call call, ringlet_request_t* request);

// A call could not be made, so the open group, if there is one, must not start.
void spoil_group(const Error& error);

// Refuses a request whose group is still open.
const std::vector<Deferred>& started_calls(ringlet_request_t request);

}  // namespace ringlet::core
