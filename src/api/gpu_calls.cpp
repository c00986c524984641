#include "api/gpu_calls.hpp"

#include <future>

#include "api/boundary.hpp"

namespace ringlet::core {
namespace {

// Two kernels that wait for each other cannot be in one stream.
void check_streams(const GpuBatch& first, const GpuBatch& second) {
  const Roster& one = first.deferred[0]->communicator->roster;
  const Roster& other = second.deferred[0]->communicator->roster;
  if (&first.rank->device != &second.rank->device || !(one.secret == other.secret) ||
      one.size() == 1)
    return;
  for (const Call* call : first.calls) {
    if (std::ranges::find(second.calls, call->stream, &Call::stream) == second.calls.end())
      continue;
    fail(RINGLET_ERROR_INVALID_USAGE,
         "ranks {} and {} are on one stream, where their kernels would wait for each other; "
         "give each rank a non-blocking stream of its own",
         one.rank, other.rank);
  }
}

template <typename Action>
std::optional<Error> error_of(Action action) {
  try {
    action();
    return std::nullopt;
  } catch (...) {
    return current_error();
  }
}

}  // namespace

void launch_alone(Communicator& communicator, const Call& call) {
  const auto alive = communicator.shared_from_this();
  const Call* const one[] = {&call};
  try {
    GpuRank& rank = communicator.gpu_rank(call.device);
    rank.check(one);
    rank.prepare(one);
    rank.launch(one);
  } catch (...) {
    const Error error = current_error();
    if (is_refusal(error)) throw;
    communicator.errors.fail_here(error);
    throw Error(communicator.errors.error());
  }
}

std::vector<GpuBatch> check_gpu_calls(const std::vector<Deferred>& calls) {
  std::vector<GpuBatch> batches;
  for (const Deferred& deferred : calls) {
    const Call& call = deferred.operation->call;
    if (!call.on_gpu()) continue;
    GpuRank* rank = &deferred.communicator->gpu_rank(call.device);
    if (deferred.is_awaited && rank->device.capturing(call.stream)) {
      fail(RINGLET_ERROR_INVALID_USAGE, "a call that is captured in a graph cannot take a request");
    }
    auto batch = std::ranges::find(batches, rank, &GpuBatch::rank);
    if (batch == batches.end()) batch = batches.insert(batch, {rank});
    batch->deferred.push_back(&deferred);
    batch->calls.push_back(&call);
  }
  for (auto batch = batches.begin(); batch != batches.end(); ++batch) {
    batch->rank->check(batch->calls);
    for (auto earlier = batches.begin(); earlier != batch; ++earlier)
      check_streams(*earlier, *batch);
  }
  return batches;
}

void launch_all(const std::vector<GpuBatch>& batches) {
  // A first use waits for other ranks, which may be in this very group. So each has a thread.
  std::vector<std::future<void>> preparations;
  preparations.reserve(batches.size());
  for (const GpuBatch& batch : batches) {
    const bool apart = batches.size() > 1 && batch.rank->is_first_use(batch.calls);
    preparations.push_back(std::async(apart ? std::launch::async : std::launch::deferred,
                                      [&batch] { batch.rank->prepare(batch.calls); }));
  }
  std::vector<std::optional<Error>> errors;
  errors.reserve(batches.size());
  for (std::future<void>& preparation : preparations)
    errors.push_back(error_of([&] { preparation.get(); }));

  auto error = errors.begin();
  for (const GpuBatch& batch : batches) {
    std::shared_ptr<DeviceEvent> event;
    const auto launch = [&] {
      batch.rank->launch(batch.calls);
      if (std::ranges::any_of(batch.deferred, &Deferred::is_awaited))
        event = batch.rank->device.mark(batch.calls[0]->stream);
    };
    if (!*error) *error = error_of(launch);
    if (*error && !is_refusal(**error)) batch.deferred[0]->communicator->errors.fail_here(**error);
    for (const Deferred* call : batch.deferred) {
      if (call->is_awaited) call->operation->event = event;
      call->settle(*error);
    }
    ++error;
  }
}

}  // namespace ringlet::core
