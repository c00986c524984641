#include "stand_in/streams.hpp"

#include <algorithm>

namespace ringlet::stand_in {
namespace {

struct ContextStreams {
  SharedStream legacy;
  std::map<std::uint64_t, SharedStream> per_thread;
  std::set<SharedStream> busy;  // destroyed ones too
};

ContextStreams& streams_of(const Gpu& gpu) {
  return immortal<std::map<const Gpu*, ContextStreams>>()[&gpu];
}

std::vector<SharedJob> last_jobs(const Gpu& gpu, bool only_blocking) {
  std::vector<SharedJob> jobs;
  for (const SharedStream& stream : streams_of(gpu).busy) {
    if (stream->blocking || !only_blocking) jobs.push_back(stream->last);
  }
  return jobs;
}

// What the stream's next job follows.
std::vector<SharedJob> predecessors(const Stream& stream) {
  if (stream.legacy) return last_jobs(*stream.gpu, true);
  const SharedStream& legacy = streams_of(*stream.gpu).legacy;
  std::vector jobs{stream.last, stream.blocking && legacy != nullptr ? legacy->last : nullptr};
  for (const SharedStream& other : streams_of(*stream.gpu).busy) {
    if (settings().one_connection && other->priority == stream.priority)
      jobs.push_back(other->last);
  }
  return jobs;
}

// What a query of the stream, or a wait for it, looks at.
std::vector<SharedJob> outstanding(CUstream handle) {
  const SharedStream stream = stream_at(handle);
  forbid_capture(*stream);
  return stream->legacy ? predecessors(*stream) : std::vector{stream->last};
}

const Event& uncaptured(const Event& event) {
  if (event.capture != nullptr) invalidate(*event.capture, CUDA_ERROR_CAPTURED_EVENT);
  return event;
}

SharedJob job_of(CUevent handle) {
  SharedJob job = uncaptured(*Events::at(handle)).job;
  check_unsafe_call();
  return job;
}

}  // namespace

SharedStream stream_at(CUstream handle) {
  const bool legacy = handle == nullptr || handle == CU_STREAM_LEGACY;
  if (!legacy && handle != CU_STREAM_PER_THREAD) return Streams::at(handle);
  Gpu& gpu = current_gpu();
  SharedStream& stream =
      legacy ? streams_of(gpu).legacy : streams_of(gpu).per_thread[thread_number()];
  if (stream == nullptr) stream = std::make_shared<Stream>(Stream{&gpu, true, legacy});
  return stream;
}

void enqueue(const SharedStream& stream, Action action, SharedJob also_after) {
  if (stream->capture != nullptr) return add_node(*stream, {stream->gpu, std::move(action)});
  check_implicit_order(*stream);
  std::vector<SharedJob> after = predecessors(*stream);
  after.push_back(std::move(also_after));
  stream->last = submit(*stream->gpu, std::move(action), after);
  auto& busy = streams_of(*stream->gpu).busy;
  std::erase_if(busy, [](const SharedStream& other) { return is_done(other->last); });
  busy.insert(stream);
}

void drain(const Gpu& gpu) {
  for (const SharedJob& job : last_jobs(gpu, false)) await(job);
}

void synchronize(const Gpu& gpu) {
  check_unsafe_call();
  drain(gpu);
}

void forget_streams(const Gpu& gpu) {
  streams_of(gpu) = {};
  Streams::remove_all_of(gpu);
  Events::remove_all_of(gpu);
}

}  // namespace ringlet::stand_in

using namespace ringlet::stand_in;

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return entry([&] {
    Gpu& gpu = current_gpu();
    require(handle != nullptr && flags <= CU_STREAM_NON_BLOCKING);
    *handle = Streams::add(std::make_shared<Stream>(Stream{&gpu, flags == CU_STREAM_DEFAULT}));
  });
}

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  const CUresult result = cuStreamCreate(handle, flags);
  if (result != CUDA_SUCCESS) return result;
  return entry([&] { Streams::at(*handle)->priority = std::clamp(priority, -5, 0); });
}

CUresult cuStreamDestroy(CUstream handle) {
  return entry([&] { Streams::remove(handle); });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return entry([&] { out(context) = stream_at(handle)->gpu->context(); });
}

CUresult cuStreamQuery(CUstream handle) {
  return entry([&] {
    const std::vector<SharedJob> jobs = outstanding(handle);
    return std::all_of(jobs.begin(), jobs.end(), is_done) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return entry([&] {
    for (const SharedJob& job : outstanding(handle)) await(job);
  });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent event_handle, unsigned flags) {
  return entry([&] {
    const SharedStream stream = stream_at(stream_handle);
    const auto event = Events::at(event_handle);
    require(flags <= CU_EVENT_WAIT_EXTERNAL);
    if (flags == CU_EVENT_WAIT_EXTERNAL) {
      require(stream->capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
      return add_node(*stream, {.gpu = stream->gpu, .awaits = event_handle});
    }
    if (event->capture != nullptr) return join_capture(stream, *event);
    if (stream->capture != nullptr) {
      invalidate(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    }
    enqueue(stream, {}, event->job);
  });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument) {
  return entry([&] {
    require(function != nullptr);
    enqueue(stream_at(handle), HostCall{function, argument});
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return entry([&] {
    Gpu& gpu = current_gpu();
    require(handle != nullptr && flags < 2 * CU_EVENT_DISABLE_TIMING);
    const bool timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
    *handle = Events::add(std::make_shared<Event>(Event{&gpu, timed}));
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return entry([&] { Events::remove(handle); });
}

CUresult cuEventRecordWithFlags(CUevent event_handle, CUstream stream_handle, unsigned flags) {
  return entry([&] {
    const SharedStream stream = stream_at(stream_handle);
    const auto event = Events::at(event_handle);
    require(event->gpu == stream->gpu, CUDA_ERROR_INVALID_HANDLE);
    require(flags <= CU_EVENT_RECORD_EXTERNAL);
    if (flags == CU_EVENT_RECORD_EXTERNAL) {
      require(stream->capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
      add_node(*stream, {.gpu = stream->gpu, .records = event_handle});
    } else if (stream->capture != nullptr) {
      require(!stream->capture->invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
      *event = {event->gpu, event->timed, nullptr, stream->capture, stream->tail};
    } else {
      enqueue(stream, {});
      event->record(stream->last);
    }
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_DEFAULT);
}

CUresult cuEventQuery(CUevent handle) {
  return entry([&] { return is_done(job_of(handle)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY; });
}

CUresult cuEventSynchronize(CUevent handle) {
  return entry([&] { await(job_of(handle)); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return entry([&] {
    const Event first = uncaptured(*Events::at(start));
    const Event second = uncaptured(*Events::at(end));
    require(first.timed && second.timed && first.job && second.job && first.gpu == second.gpu,
            CUDA_ERROR_INVALID_HANDLE);
    require(first.job->done && second.job->done, CUDA_ERROR_NOT_READY);
    const auto elapsed = second.job->done_at - first.job->done_at;
    out(milliseconds) = std::chrono::duration<float, std::milli>(elapsed).count();
  });
}

// A driver keeps a function's older versions, whose names cuda.h gives to the newest.
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
extern "C" [[gnu::visibility("default")]] CUresult cuEventElapsedTime(float* milliseconds,
                                                                      CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}
#endif
