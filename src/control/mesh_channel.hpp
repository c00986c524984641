// A stream between two processes that carries the mesh's messages for all of their communicators.
// Any thread can send on it without waiting.
#pragma once

#include <string>

#include "net/mender.hpp"
#include "net/message_stream.hpp"

namespace ringlet::core {

class MeshChannel {
 public:
  // It is mended if there are terms for that.
  MeshChannel(Connection connection, Mender& mender, std::optional<MendingTerms> terms);
  MeshChannel(const MeshChannel&) = delete;
  ~MeshChannel();

  // ---- From any thread ----

  void send(std::string_view message);
  // Blocks until the socket has taken everything, or has broken, or the deadline.
  void flush_until(Deadline deadline);
  std::optional<Stream::End> end() const { return stream_->end(); }

  // ---- On the reactor's thread ----

  Task<std::string> receive() { return messages_.receive(); }
  // Sends what is queued, whenever there is any.
  Task<> keep_flushing();
  // The other end then meets the end of the stream, and closes its side.
  void close_when_flushed();

 private:
  std::shared_ptr<Stream> open(Connection connection, Mender& mender,
                               std::optional<MendingTerms> terms);

  Reactor& reactor_;
  std::shared_ptr<Stream> stream_;
  MessageStream messages_;
};

}  // namespace ringlet::core
