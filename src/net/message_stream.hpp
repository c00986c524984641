// Whole messages over a Stream.
#pragma once

#include "net/stream.hpp"

namespace ringlet::core {

class MessageStream {
 public:
  // The reactor must be notified with `event` whenever the stream is mended, or ends.
  MessageStream(Reactor& reactor, std::shared_ptr<Stream> stream, const void* event)
      : reactor_(reactor), stream_(std::move(stream)), event_(event) {}

  Stream& stream() const { return *stream_; }
  // From any thread. False if some of it is left for a later flush.
  bool send(std::string_view message);

  // ---- On the reactor's thread. All throw Gone at the stream's end. ----

  std::optional<std::string> try_receive();
  // After try_receive has given nothing. It may end early.
  Task<> await_more(Deadline deadline);
  Task<std::string> receive();

 private:
  bool read_up_to(std::size_t bytes);

  Reactor& reactor_;
  std::shared_ptr<Stream> stream_;
  const void* event_;
  std::string partial_;  // the next message's length and then its body, as far as they have come
  std::size_t filled_ = 0;
};

}  // namespace ringlet::core
