#include "background.hpp"

#include <sys/socket.h>

#include <random>

#include "base/log.hpp"

namespace ringlet::core {
namespace {

Task<Identity> identify(Mender& mender, std::uint64_t key) {
  const std::optional<Identity> identity = mender.identity_of(key);
  if (!identity) throw Gone("no such stream");
  co_return *identity;
}

}  // namespace

Background::Background(const Address& address) : listener_(listen_tcp({address}, 0)) {
  endpoint_ = {{address}, port_of(listener_)};
  reactor.spawn(accept_connections(
      reactor, listener_,
      {[this](std::uint64_t key) { return identify(mender_, key); },
       [this](Caller caller) { mender_.answer(caller.key, std::move(caller.connection)); }}));
}

Background::~Background() {
  reactor.stop();
  if (thread_.joinable()) thread_.join();
  reactor.cancel_all();
}

std::shared_ptr<Stream> Background::keep(Connection connection, std::function<void()> on_change) {
  const auto wake = [this, also = std::move(on_change)](const Stream& /*stream*/) {
    if (also) also();
    for (const Doorbell& doorbell : doorbells) doorbell.ring();
  };
  return streams_.emplace_back(
      mender_.adopt(std::move(connection), {endpoint_, 30, "a test's link", wake}));
}

void Background::start(bool cuts) {
  if (cuts) {
    set_log_level(RINGLET_LOG_ERROR);
    reactor.spawn(cut_sockets());
  }
  thread_ = std::thread([this] { reactor.run(); });
}

Task<> Background::cut_sockets() {
  std::minstd_rand random(7);
  while (true) {
    co_await reactor.sleep(after(1e-6 * static_cast<double>(random() % 6000)));
    const std::optional<pollfd> target = streams_[random() % streams_.size()]->watch(0);
    if (target && target->fd >= 0 && shutdown(target->fd, SHUT_RDWR) == 0) ++cuts_made_;
  }
}

}  // namespace ringlet::core
