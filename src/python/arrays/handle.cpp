#include "handle.hpp"

#include <set>
#include <utility>

namespace ringlet::python {
namespace {

std::set<Handle*> open_handles;

// An error means that this is a forked child, which has no calls of its own.
bool drain(const SharedComm& comm, double seconds) {
  int done = 0;
  const ringlet_result_t result =
      without_gil([&] { return ringlet_comm_drain(comm.get(), seconds, &done); });
  return result != RINGLET_SUCCESS || done != 0;
}

}  // namespace

Handle::Handle(SharedComm comm)
    : rank(ringlet_comm_rank(comm.get())),
      size(ringlet_comm_size(comm.get())),
      comm_(std::move(comm)) {
  open_handles.insert(this);
}

SharedComm Handle::open() const {
  Interruption::refuse_inside_handler();
  if (closing_) refuse_usage("this communicator has been closed");
  return comm_;
}

void Handle::follow(const SharedCall& call) {
  pending_.push_back(call);
  drop_oldest();
  // A receive that waits for long would otherwise keep all the calls that came after it.
  if (pending_.size() < sweep_at_) return;
  sweep_at_ = std::numeric_limits<std::size_t>::max();
  const std::deque<SharedCall> all = pending_;
  for (const SharedCall& each : all) each->poll();
  std::erase_if(pending_, [](const SharedCall& each) { return each->is_over(); });
  sweep_at_ = 2 * pending_.size() + 16;
}

void Handle::drop_oldest() {
  while (!pending_.empty()) {
    const SharedCall oldest = pending_.front();
    if (!oldest->poll()) return;
    // Releasing its arrays may have let another thread run.
    if (!pending_.empty() && pending_.front() == oldest) pending_.pop_front();
  }
}

void Handle::abort(const char* reason) const {
  if (const SharedComm comm = comm_)
    check(without_gil([&] { return ringlet_comm_abort(comm.get(), reason); }));
}

void Handle::close() {
  if (closing_) return;
  const SharedComm comm = open();
  closing_ = true;
  try {
    wait_interruptibly(forever, [&](double seconds) { return drain(comm, seconds); });
  } catch (const nb::python_error&) {
    destroy(comm, false);
    throw;
  }
  destroy(comm, true);
}

void Handle::close_promptly() {
  open_handles.erase(this);
  if (std::exchange(closing_, true)) return;
  const SharedComm comm = comm_;
  destroy(comm, drain(comm, 1));
}

// The library's communicator goes with the last thread that holds `comm`.
void Handle::destroy(const SharedComm& comm, bool drained) {
  if (!drained)
    without_gil([&] { return ringlet_comm_abort(comm.get(), "it was closed with calls pending"); });
  for (const SharedCall& call : std::exchange(pending_, {})) call->await(forever);
  comm_.reset();
}

void Handle::close_all() {
  while (!open_handles.empty()) {
    Handle& handle = **open_handles.begin();
    const nb::object kept = nb::find(handle);  // another thread may drop it meanwhile
    handle.close_promptly();
  }
}

}  // namespace ringlet::python
