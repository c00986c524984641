// The process's one progress thread, which drives communicators that have work and no other
// driver. It never runs a caller's code.
#pragma once

#include <memory>

namespace ringlet::core {

class Communicator;

// Does nothing if it is running. It then stays, asleep, for the life of the process.
void start_progress_thread();

// If another thread takes the progress lock first, the offer lapses: that thread will make a new
// one.
void offer_to_progress_thread(std::shared_ptr<Communicator> communicator);

}  // namespace ringlet::core
