// Groups and requests, with their entry points.
#include "api/group.hpp"

#include "api/boundary.hpp"
#include "api/gpu_calls.hpp"
#include "runtime/progress.hpp"

using namespace ringlet::core;

namespace {

struct Group {
  std::vector<Deferred> calls;
  std::optional<Error> error;  // of the first call that could not be made
  int depth = 0;
};

// Null unless one is open. It has no destructor, which would run before a program's exit handlers.
thread_local Group* group = nullptr;

// What it throws, it throws before any call on the host has started.
void submit_to_hosts(const std::vector<Deferred>& calls, bool caller_waits) {
  std::vector<std::pair<Communicator*, OperationQueue>> batches;
  for (const Deferred& call : calls) {
    if (call.operation->call.on_gpu()) continue;
    auto batch = std::ranges::find(batches, call.communicator.get(),
                                   &std::pair<Communicator*, OperationQueue>::first);
    if (batch == batches.end()) batch = batches.insert(batch, {call.communicator.get(), {}});
    batch->second.push(*call.operation);
  }
  // A waiting thread drives one communicator at a time.
  caller_waits &= batches.size() == 1;
  if (!caller_waits && !batches.empty()) start_progress_thread();
  for (const Deferred& call : calls) {
    if (call.operation->call.on_gpu()) continue;
    call.operation->keep_alive = call.operation;
    call.operation->started = true;
  }
  for (const auto& [communicator, batch] : batches) communicator->submit(batch, caller_waits);
}

// A refusal starts nothing.
void submit(const std::vector<Deferred>& calls, bool caller_waits) {
  const std::vector<GpuBatch> on_gpus = check_gpu_calls(calls);
  submit_to_hosts(calls, caller_waits && on_gpus.empty());
  launch_all(on_gpus);
}

void start_clocks(const std::vector<Deferred>& calls) {
  for (const Deferred& call : calls) require_own(*call.communicator).start_clock(*call.operation);
}

bool wait_for(const std::vector<Deferred>& calls, Deadline deadline) {
  for (const Deferred& call : calls) {
    if (!require_own(*call.communicator).wait(*call.operation, deadline)) return false;
  }
  // Last, because asking the driver may throw.
  return std::ranges::all_of(calls, [&](const Deferred& call) {
    DeviceEvent* event = call.operation->event.get();
    return event == nullptr || await_gpu([&] { return event->done(); }, deadline);
  });
}

// Only once all are complete, so that every buffer is free when the caller hears of it.
void throw_first_error(const std::vector<Deferred>& calls) {
  for (const Deferred& call : calls) {
    if (call.operation->error) throw Error(*call.operation->error);
    const std::optional<Error> failure =
        call.operation->event ? call.communicator->failure() : std::nullopt;
    if (failure) throw Error(*failure);
  }
}

// Completes the calls of a group that cannot start, and gives the error to report. Unless that is a
// refusal, the program may well go on without them, so their communicators fail.
Error abandon_group(const std::vector<Deferred>& calls, const Error& cause) {
  Error error = cause;
  if (is_refusal(cause)) {
    error = cause.reworded(
        fmt::format("no call of the group started, because one was refused: {}", cause.what()));
  } else if (!calls.empty()) {
    for (const Deferred& call : calls) call.communicator->errors.fail_here(cause);
    error = calls[0].communicator->errors.error();
  }
  for (const Deferred& call : calls) {
    if (!call.operation->started) call.settle(error);
    call.communicator->wait(*call.operation, never);
  }
  return error;
}

Group close_group() {
  if (!in_group()) fail(RINGLET_ERROR_INVALID_USAGE, "this thread has no open group");
  const std::unique_ptr<Group> closed(std::exchange(group, nullptr));
  return std::move(*closed);
}

}  // namespace

struct ringlet_request {
  explicit ringlet_request(std::vector<Deferred> calls) : calls(std::move(calls)) {}
  std::vector<Deferred> calls;
};

namespace ringlet::core {

bool in_group() { return group != nullptr; }

void defer(const SharedCommunicator& communicator, Call call, ringlet_request_t* request) {
  const Deferred deferred{communicator, Operation::lasting(std::move(call)), request != nullptr,
                          request != nullptr};
  std::unique_ptr<ringlet_request> handle;
  if (request != nullptr) handle = std::make_unique<ringlet_request>(std::vector{deferred});
  if (in_group()) {
    group->calls.push_back(deferred);
  } else {
    submit(handle->calls, false);
  }
  if (request != nullptr) *request = handle.release();
}

void spoil_group(const Error& error) {
  if (in_group() && !group->error) group->error = error;
}

const std::vector<Deferred>& started_calls(ringlet_request_t request) {
  const std::vector<Deferred>& calls = required(request, "request").calls;
  if (!calls.empty() && !calls[0].operation->started)
    fail(RINGLET_ERROR_INVALID_USAGE, "the request's call starts only when its group ends");
  return calls;
}

}  // namespace ringlet::core

ringlet_result_t ringlet_group_start(void) {
  return boundary(__func__, [] {
    if (!in_group()) group = new Group;
    ++group->depth;
  });
}

ringlet_result_t ringlet_group_end(ringlet_request_t* request) {
  return boundary(__func__, [&] {
    if (request != nullptr) *request = nullptr;
    if (in_group() && group->depth > 1) {
      if (request != nullptr)
        fail(RINGLET_ERROR_INVALID_USAGE, "only the outermost end takes a request");
      --group->depth;
      return;
    }
    Group ended = close_group();
    for (Deferred& call : ended.calls) call.is_awaited |= request != nullptr;
    std::unique_ptr<ringlet_request> rest;
    try {
      if (ended.error) throw Error(*ended.error);
      rest = std::make_unique<ringlet_request>(ended.calls);
      std::erase_if(rest->calls, [](const Deferred& call) { return call.has_request; });
      submit(ended.calls, request == nullptr && !rest->calls.empty());
    } catch (...) {
      throw abandon_group(ended.calls, current_error());
    }
    if (request != nullptr) {
      *request = rest.release();
      return;
    }
    start_clocks(rest->calls);
    for (const Deferred& call : rest->calls)
      call.communicator->wait_unless_interrupted(*call.operation);
    wait_for(rest->calls, never);
    throw_first_error(rest->calls);
  });
}

ringlet_result_t ringlet_group_cancel(void) {
  return boundary(__func__, [] {
    const Error cancelled(RINGLET_ERROR_INVALID_USAGE, "the call's group was cancelled");
    for (const Deferred& call : close_group().calls) call.settle(cancelled);
  });
}

ringlet_result_t ringlet_request_wait(ringlet_request_t request) {
  return boundary(__func__, [&] {
    const std::vector<Deferred>& calls = started_calls(request);
    start_clocks(calls);
    wait_for(calls, never);
    throw_first_error(calls);
  });
}

ringlet_result_t ringlet_request_test(ringlet_request_t request, double seconds, int* done) {
  return boundary(__func__, [&] {
    required(done, "done") = 0;
    const std::vector<Deferred>& calls = required(request, "request").calls;
    const Deadline deadline = after(read_timeout(seconds, 0, "seconds"));
    if (!calls.empty() && !calls[0].operation->started) return;
    if (seconds > 0) start_clocks(calls);
    if (!wait_for(calls, deadline)) return;
    *done = 1;
    throw_first_error(calls);
  });
}

ringlet_result_t ringlet_request_free(ringlet_request_t request) {
  delete request;
  return RINGLET_SUCCESS;
}
