// Streams, events, and the captures that they may be part of. All here needs the driver's mutex.
#pragma once

#include <set>

#include "stand_in/work.hpp"

namespace ringlet::stand_in {

struct Capture;
// Nodes of a graph, by index.
using Nodes = std::set<std::size_t>;

struct Stream {
  Gpu* gpu = nullptr;
  bool blocking = true;  // it and the legacy stream wait for each other
  bool legacy = false;
  SharedJob last;
  std::shared_ptr<Capture> capture;
  Nodes tail;  // what its next node follows
  int priority = 0;
};
using SharedStream = std::shared_ptr<Stream>;
using Streams = Handles<CUstream, Stream>;

// It was last recorded either as a job or in a capture.
struct Event {
  Gpu* gpu = nullptr;
  bool timed = true;
  SharedJob job;
  std::shared_ptr<Capture> capture;
  Nodes tail;

  void record(SharedJob mark) { *this = {gpu, timed, std::move(mark)}; }
};
using Events = Handles<CUevent, Event>;

struct Node {
  Gpu* gpu = nullptr;
  Action action;
  CUevent records = nullptr;
  CUevent awaits = nullptr;
  Nodes after;  // all are earlier
};
using Graph = std::vector<Node>;

struct Capture {
  cuuint64_t id = 0;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::uint64_t thread = 0;
  std::vector<SharedStream> streams;  // the origin first, and none once it has ended
  Graph graph;
  bool invalid = false;
  Nodes excused;  // they need not be joined
};

// Also resolves the handles of default streams.
SharedStream stream_at(CUstream handle);
// Queues the action, or captures it.
void enqueue(const SharedStream& stream, Action action, SharedJob also_after = nullptr);
// Waits for what is now queued on the GPU.
void drain(const Gpu& gpu);
// The same, for a call that is unsafe during a capture.
void synchronize(const Gpu& gpu);

void add_node(Stream& stream, Node node);
// Makes the stream follow an event that was recorded in a capture.
void join_capture(const SharedStream& stream, const Event& event);
[[noreturn]] void invalidate(Capture& capture, CUresult result);

// These refuse the call, and invalidate the captures that it conflicts with: those of the chosen
// streams, those that the thread's mode heeds, those that the legacy stream would wait for, and
// all that stand against a call that cannot be captured.
void forbid_captures(CUresult result, const std::function<bool(const Stream&)>& chosen);
void check_unsafe_call();
void check_implicit_order(const Stream& stream);
void forbid_capture(const Stream& stream);

}  // namespace ringlet::stand_in
