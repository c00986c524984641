// The latest calls, for the dumps of PyTorch's flight recorder. PyTorch does not export its
// recorder, so ringlet/_recorder.py adds these entries to what it dumps.
#pragma once

#include <ATen/core/Tensor.h>
#include <pybind11/stl.h>
#include <torch/csrc/profiler/combined_traceback.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/Utils.hpp>
#include <vector>

namespace ringlet::pytorch {

inline int64_t nanoseconds_since_epoch() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

// Only `completed` and `retired` change once the recorder has it.
struct Entry {
  using Shapes = c10::SmallVector<std::pair<at::DimVector, at::ScalarType>, 1>;

  static void describe(at::TensorList tensors, Shapes& shapes) {
    for (const at::Tensor& tensor : tensors)
      shapes.emplace_back(tensor.sizes(), tensor.scalar_type());
  }

  std::string backend;
  const char* title = "";
  std::optional<std::pair<int, int>> ends;    // a message's sender and receiver
  std::pair<std::string, std::string> group;  // its name and description
  Shapes inputs;
  Shapes outputs;
  int64_t timeout_milliseconds = 0;
  uint64_t collectives = 0;  // how many of each the group has started, with this one
  uint64_t messages = 0;
  std::shared_ptr<torch::CapturedTraceback> traceback;
  std::thread::id thread = std::this_thread::get_id();
  int64_t created = nanoseconds_since_epoch();
  std::atomic<int64_t> completed = 0;
  std::atomic<bool> retired = false;
};

using Entries = c10::SmallVector<std::shared_ptr<Entry>, 1>;

inline void retire(const Entries& entries, bool completed) {
  for (const std::shared_ptr<Entry>& entry : entries) {
    if (completed) entry->completed = nanoseconds_since_epoch();
    entry->retired = true;
  }
}

class Recorder {
 public:
  // Never destroyed, because its tracebacks refer to Python's objects.
  static Recorder& instance() {
    static Recorder& recorder = *new Recorder;
    return recorder;
  }

  bool is_on() const { return capacity_ > 0; }
  // Stack traces, and the end of a call on a GPU, cost microseconds. So they are kept only for a
  // program that has asked for the recorder.
  bool is_detailed() const { return asked_for_ > 0; }

  void add(const std::shared_ptr<Entry>& entry) {
    if (is_detailed()) entry->traceback = torch::CapturedTraceback::gather(true, true, false);
    const std::lock_guard lock(mutex_);
    entries_.push_back(entry);
    if (entries_.size() > capacity_) entries_.pop_front();
  }

  // With the GIL. The keys are those of PyTorch's dumps.
  pybind11::list dump() {
    std::unique_lock lock(mutex_);
    const auto entries = entries_;
    lock.unlock();
    pybind11::list dumped;
    for (const std::shared_ptr<Entry>& entry : entries) dumped.append(to_python(*entry));
    return dumped;
  }

 private:
  static pybind11::dict to_python(const Entry& entry) {
    pybind11::dict fields;
    fields["profiling_name"] = entry.backend + ":" + entry.title;
    fields["thread_id"] = c10::str(entry.thread);
    fields["thread_name"] = "";
    fields["ends"] = entry.ends;
    fields["process_group"] = entry.group;
    fields["timeout_ms"] = entry.timeout_milliseconds;
    fields["collective_seq_id"] = entry.collectives;
    fields["p2p_seq_id"] = entry.messages;
    fields["time_created_ns"] = entry.created;
    fields["retired"] = entry.retired.load();
    fields["time_discovered_completed_ns"] = entry.completed.load();
    for (const auto& [side, shapes] :
         {std::pair{"input", &entry.inputs}, std::pair{"output", &entry.outputs}}) {
      pybind11::list sizes;
      pybind11::list types;
      for (const auto& [shape, type] : *shapes) {
        sizes.append(std::vector<int64_t>(shape.begin(), shape.end()));
        types.append(c10::toString(type));
      }
      fields[c10::str(side, "_sizes").c_str()] = sizes;
      fields[c10::str(side, "_dtypes").c_str()] = types;
    }
    fields["frames"] = frames_of(entry.traceback.get());
    return fields;
  }

  static pybind11::list frames_of(torch::CapturedTraceback* traceback) {
    using pybind11::literals::operator""_a;
    pybind11::list frames;
    if (traceback == nullptr) return frames;
    const torch::SymbolizedTracebacks symbols = torch::symbolize({traceback});
    for (const uint64_t index : symbols.tracebacks.front()) {
      const auto& frame = symbols.all_frames[index];
      frames.append(pybind11::dict("name"_a = frame.funcname, "filename"_a = frame.filename,
                                   "line"_a = frame.lineno));
    }
    return frames;
  }

  static int size_asked_for(int otherwise) {
    return std::max(
        0, c10d::getCvarInt({"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"}, otherwise));
  }

  const int asked_for_ = size_asked_for(0);
  const size_t capacity_ = size_asked_for(2000);  // PyTorch's default
  std::mutex mutex_;
  std::deque<std::shared_ptr<Entry>> entries_;
};

}  // namespace ringlet::pytorch
