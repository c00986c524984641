// RINGLET_TRACE: an event for each call, in the JSON array format of Chrome's traces, which
// Perfetto opens and which needs no closing bracket. Each event is one appending write, so the
// ranks of a host can share the file, and it is whole even after a kill.
#pragma once

#include "runtime/common/call.hpp"

namespace ringlet::core {

class Trace {
 public:
  // Adds to a trace that is there, and refuses any other file.
  static Descriptor open(const std::string& path);

  Trace(const std::string& path, int rank, const std::string& communicator);
  void add(const Operation& operation, const char* algorithm) const;

 private:
  void write(const std::string& event) const;

  Descriptor file_;
  int track_;
};

}  // namespace ringlet::core
