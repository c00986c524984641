#include "control/mesh_channel.hpp"

#include <sys/socket.h>

#include "net/wire.hpp"

namespace ringlet::core {

void MeshChannel::send(std::string_view message) {
  {
    const std::string framed = Writer().put_text(message).bytes();
    const std::lock_guard lock(mutex_);
    queue_ += framed;
  }
  if (flush()) return;
  Reactor& reactor = connection_.reactor();
  reactor.post([&reactor, event = static_cast<const void*>(this)] { reactor.notify(event); });
}

bool MeshChannel::flush() {
  const std::lock_guard lock(mutex_);
  while (!queue_.empty()) {
    const ssize_t count =
        ::send(connection_.socket().get(), queue_.data(), queue_.size(), MSG_NOSIGNAL);
    if (count < 0 && (errno == EAGAIN || is_shortage(errno))) return false;
    // Any other error means that the connection is lost, which receive reports.
    queue_.erase(0, count < 0 ? queue_.size() : static_cast<std::size_t>(count));
  }
  return true;
}

void MeshChannel::flush_until(Deadline deadline) {
  pollfd target{connection_.socket().get(), POLLOUT, 0};
  while (!flush() && Clock::now() < deadline) poll(&target, 1, 10);
}

Task<std::string> MeshChannel::receive() {
  return connection_.receive(never, 2 * Connection::small_message);
}

Task<> MeshChannel::keep_flushing() {
  Reactor& reactor = connection_.reactor();
  while (true) {
    if (!flush()) {
      co_await reactor.ready(connection_.socket().get(), POLLOUT, never);
    } else if (!closing_) {
      co_await reactor.wait_for(this);
    } else {
      break;
    }
  }
  // Only this direction: closing a socket with unread input would discard what it has yet to send.
  shutdown(connection_.socket().get(), SHUT_WR);
}

void MeshChannel::close_when_flushed() {
  closing_ = true;
  connection_.reactor().notify(this);
}

}  // namespace ringlet::core
