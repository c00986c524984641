// Capturing streams into graphs, and replaying those.
#include <algorithm>

#include "stand_in/streams.hpp"

namespace ringlet::stand_in {
namespace {

struct Executable {
  Graph graph;
  SharedJob last_launch;
};
using Graphs = Handles<CUgraph, Graph>;
using Executables = Handles<CUgraphExec, Executable>;

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

auto& open_captures() { return immortal<std::vector<std::shared_ptr<Capture>>>(); }

bool is_mode(CUstreamCaptureMode mode) { return mode <= CU_STREAM_CAPTURE_MODE_RELAXED; }

bool orders_implicitly(const Stream& stream, const Stream& captured) {
  return stream.legacy && captured.gpu == stream.gpu && captured.blocking;
}

// Whether every node comes before the tail.
bool is_joined(const Graph& graph, Nodes tail) {
  for (std::size_t index = graph.size(); index-- > 0;) {
    if (!tail.contains(index)) return false;
    tail.insert(graph[index].after.begin(), graph[index].after.end());
  }
  return true;
}

// An event node acts on its event now, as if the calls that were captured were made again.
SharedJob replay(const Graph& graph, const SharedJob& start) {
  std::vector<SharedJob> jobs;
  for (const Node& node : graph) {
    std::vector<SharedJob> after{start};
    for (const std::size_t index : node.after) after.push_back(jobs[index]);
    if (node.awaits != nullptr) after.push_back(Events::at(node.awaits)->job);
    jobs.push_back(submit(*node.gpu, node.action, after));
    if (node.records != nullptr) Events::at(node.records)->record(jobs.back());
  }
  jobs.push_back(start);
  return submit(*start->gpu, {}, jobs);
}

}  // namespace

void invalidate(Capture& capture, CUresult result) {
  capture.invalid = true;
  throw Refusal{result};
}

void add_node(Stream& stream, Node node) {
  require(!stream.capture->invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  Graph& graph = stream.capture->graph;
  node.after = std::exchange(stream.tail, {graph.size()});
  graph.push_back(std::move(node));
}

void join_capture(const SharedStream& stream, const Event& event) {
  Capture& capture = *event.capture;
  if (capture.streams.empty()) {
    if (stream->capture != nullptr) stream->capture->invalid = true;
    throw Refusal{CUDA_ERROR_CAPTURED_EVENT};
  }
  require(!capture.invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  if (stream->legacy) invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (stream->capture == nullptr) {
    stream->capture = event.capture;
    capture.streams.push_back(stream);
  } else if (stream->capture != event.capture) {
    stream->capture->invalid = true;
    invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  stream->tail.insert(event.tail.begin(), event.tail.end());
}

void forbid_captures(CUresult result, const std::function<bool(const Stream&)>& chosen) {
  bool found = false;
  for (const auto& capture : open_captures()) {
    for (const SharedStream& stream : capture->streams) {
      if (chosen(*stream)) found = capture->invalid = true;
    }
  }
  require(!found, result);
}

void check_unsafe_call() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  forbid_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](const Stream& stream) {
    const Capture& capture = *stream.capture;
    if (capture.thread == thread_number()) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

void check_implicit_order(const Stream& stream) {
  forbid_captures(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                  [&](const Stream& captured) { return orders_implicitly(stream, captured); });
}

void forbid_capture(const Stream& stream) {
  if (stream.capture != nullptr) invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  check_implicit_order(stream);
  check_unsafe_call();
}

}  // namespace ringlet::stand_in

using namespace ringlet::stand_in;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return entry([&] {
    require(is_mode(out(mode)));
    std::swap(*mode, thread_mode);
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return entry([&] {
    const SharedStream stream = stream_at(handle);
    require(is_mode(mode));
    require(!stream->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(stream->capture == nullptr, CUDA_ERROR_ILLEGAL_STATE);
    stream->capture = std::make_shared<Capture>(
        Capture{driver().last_handle += 16, mode, thread_number(), {stream}});
    open_captures().push_back(stream->capture);
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return entry([&] {
    const SharedStream origin = stream_at(handle);
    const std::shared_ptr<Capture> capture = origin->capture;
    out(graph) = nullptr;
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    if (capture->streams[0] != origin) invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == thread_number(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    capture->excused.merge(origin->tail);
    const bool joined = is_joined(capture->graph, capture->excused);
    auto nodes = std::make_shared<Graph>(std::move(capture->graph));
    for (const SharedStream& stream : std::exchange(capture->streams, {})) {
      stream->capture = nullptr;
      stream->tail.clear();
    }
    std::erase(open_captures(), capture);
    require(!capture->invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    *graph = Graphs::add(std::move(nodes));
  });
}

CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** dependencies,
                                   size_t* count) {
  return entry([&] {
    const SharedStream stream = stream_at(handle);
    require(graph == nullptr && dependencies == nullptr && count == nullptr,
            CUDA_ERROR_NOT_SUPPORTED);
    // Asking invalidates nothing.
    for (const auto& capture : open_captures()) {
      for (const SharedStream& captured : capture->streams) {
        require(!orders_implicitly(*stream, *captured), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
      }
    }
    out(status) = stream->capture == nullptr ? CU_STREAM_CAPTURE_STATUS_NONE
                  : stream->capture->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id != nullptr && *status == CU_STREAM_CAPTURE_STATUS_ACTIVE) *id = stream->capture->id;
  });
}

CUresult cuStreamUpdateCaptureDependencies(CUstream handle, CUgraphNode* /*nodes*/, size_t count,
                                           unsigned flags) {
  return entry([&] {
    const SharedStream stream = stream_at(handle);
    require(stream->capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    require(count == 0 && flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES, CUDA_ERROR_NOT_SUPPORTED);
    stream->capture->excused.merge(std::exchange(stream->tail, {}));
  });
}

CUresult stand_in_event_nodes(CUgraphExec handle, int* all, int* between_kernels) {
  return entry([&] {
    const Graph& graph = Executables::at(handle)->graph;
    const auto is_event = [](const Node& node) { return node.records || node.awaits; };
    out(all) = static_cast<int>(std::ranges::count_if(graph, is_event));
    Nodes awaited;  // by some node that is no event's
    out(between_kernels) = 0;
    for (std::size_t index = graph.size(); index-- > 0;) {
      const Node& node = graph[index];
      if (is_event(node) && !awaited.contains(index)) continue;
      *between_kernels += is_event(node) && !node.after.empty() ? 1 : 0;
      awaited.insert(node.after.begin(), node.after.end());
    }
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
  return entry([&] {
    current_gpu();
    require(executable != nullptr);
    require(flags <= CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH, CUDA_ERROR_NOT_SUPPORTED);
    *executable = Executables::add(
        std::make_shared<Executable>(Executable{*Graphs::at(graph, CUDA_ERROR_INVALID_VALUE)}));
  });
}

CUresult cuGraphUpload(CUgraphExec handle, CUstream stream) {
  return entry([&] {
    Executables::at(handle, CUDA_ERROR_INVALID_VALUE);
    enqueue(stream_at(stream), {});
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  return entry([&] {
    const auto executable = Executables::at(handle, CUDA_ERROR_INVALID_VALUE);
    const SharedStream stream = stream_at(stream_handle);
    if (stream->capture != nullptr) forbid_capture(*stream);
    for (const Node& node : executable->graph) {
      for (CUevent event : {node.awaits, node.records}) {
        if (event != nullptr) Events::at(event);
      }
    }
    enqueue(stream, {}, executable->last_launch);
    executable->last_launch = replay(executable->graph, stream->last);
    enqueue(stream, {}, executable->last_launch);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return entry([&] { Graphs::remove(graph, CUDA_ERROR_INVALID_VALUE); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return entry([&] { Executables::remove(executable, CUDA_ERROR_INVALID_VALUE); });
}
