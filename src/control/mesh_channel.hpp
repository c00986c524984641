// A connection between two processes that carries the mesh's messages for all of their
// communicators. Any thread can send on it without waiting: what the socket does not take is
// queued.
#pragma once

#include <mutex>
#include <string>

#include "net/connection.hpp"

namespace ringlet::core {

class MeshChannel {
 public:
  explicit MeshChannel(Connection connection) : connection_(std::move(connection)) {}

  // ---- From any thread ----

  void send(std::string_view message);
  // Blocks until the queue is empty, or the deadline.
  void flush_until(Deadline deadline);

  // ---- On the reactor's thread ----

  Task<std::string> receive();
  // Sends what is queued, whenever there is any. It ends after close_when_flushed.
  Task<> keep_flushing();
  // The other end then meets the end of the stream, and closes its side.
  void close_when_flushed();

 private:
  // Gives whether the queue is now empty.
  bool flush();

  Connection connection_;
  std::mutex mutex_;
  std::string queue_;
  bool closing_ = false;
};

}  // namespace ringlet::core
