#include "control/mesh_channel.hpp"

namespace ringlet::core {

MeshChannel::MeshChannel(Connection connection, Mender& mender, std::optional<MendingTerms> terms)
    : reactor_(connection.reactor()),
      stream_(open(std::move(connection), mender, std::move(terms))),
      messages_(reactor_, stream_, this) {}

std::shared_ptr<Stream> MeshChannel::open(Connection connection, Mender& mender,
                                          std::optional<MendingTerms> terms) {
  if (!terms) return plain_stream(std::move(connection));
  // The address is only a name, so this may outlive the channel.
  terms->on_change = [&reactor = reactor_, event = static_cast<const void*>(this)](const Stream&) {
    reactor.notify(event);
  };
  return mender.adopt(std::move(connection), std::move(*terms));
}

MeshChannel::~MeshChannel() { stream_->close(); }

void MeshChannel::send(std::string_view message) {
  if (messages_.send(message)) return;
  reactor_.post(
      [&reactor = reactor_, event = static_cast<const void*>(this)] { reactor.notify(event); });
}

void MeshChannel::flush_until(Deadline deadline) {
  while (!stream_->flush() && Clock::now() < deadline) {
    std::optional<pollfd> target = stream_->watch(POLLOUT);
    if (!target || target->fd < 0) return;
    poll(&*target, 1, 10);
  }
}

// It never ends by itself. When the stream does, receive reports that.
Task<> MeshChannel::keep_flushing() {
  while (true) {
    const std::optional<pollfd> target = stream_->flush() ? std::nullopt : stream_->watch(POLLOUT);
    const int descriptor = target ? target->fd : -1;
    co_await reactor_.ready(descriptor, POLLOUT, never, this);
  }
}

// Only this direction: closing a socket with unread input would discard what it has yet to send.
void MeshChannel::close_when_flushed() {
  stream_->finish(false);
  reactor_.notify(this);
}

}  // namespace ringlet::core
