#include "net/message_stream.hpp"

#include "net/wire.hpp"

namespace ringlet::core {

bool MessageStream::send(std::string_view message) {
  const std::string framed = Writer().put_text(message).bytes();
  stream_->write(std::as_bytes(std::span(framed)));
  return stream_->flush();
}

bool MessageStream::read_up_to(std::size_t bytes) {
  if (partial_.size() < bytes) partial_.resize(bytes);
  for (std::size_t count = 1; count > 0 && filled_ < bytes; filled_ += count)
    count = stream_->read(std::as_writable_bytes(std::span(partial_)).subspan(filled_));
  if (filled_ < bytes && !stream_->watch(POLLIN)) throw Gone(std::string(connection_closed));
  return filled_ >= bytes;
}

std::optional<std::string> MessageStream::try_receive() {
  if (!read_up_to(sizeof(std::uint32_t))) return std::nullopt;
  const auto size = Reader(partial_).get<std::uint32_t>();
  Reader::require(size <= 2 * Connection::small_message);
  if (!read_up_to(sizeof size + size)) return std::nullopt;
  std::string message = partial_.substr(sizeof size);
  partial_.clear();
  filled_ = 0;
  return message;
}

Task<> MessageStream::await_more(Deadline deadline) {
  const std::optional<pollfd> target = stream_->watch(POLLIN);
  if (!target) throw Gone(std::string(connection_closed));
  co_await reactor_.ready(target->fd, POLLIN, deadline, event_);
}

Task<std::string> MessageStream::receive() {
  while (true) {
    std::optional<std::string> message = try_receive();
    if (message) co_return std::move(*message);
    co_await await_more(never);
  }
}

}  // namespace ringlet::core
