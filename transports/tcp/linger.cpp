#include "transports/tcp/linger.hpp"

#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "base/running_time.hpp"

namespace ringlet::core {
namespace {

struct Lingers {
  std::mutex mutex;
  std::vector<std::shared_ptr<Linger>> all;
};

bool has_communicator(const std::shared_ptr<Linger>& linger) { return linger.use_count() > 1; }

// A receiver that is merely late has a full window, but its kernel still answers every probe.
bool is_host_silent(int socket, double seconds) {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info.tcpi_probes + info.tcpi_retransmits > 2 && info.tcpi_last_ack_recv > 1000 * seconds;
}

// A peer that has closed its end wants nothing more.
bool needs_no_wait(int socket, double peer_timeout) {
  int unacknowledged = 0;
  pollfd closed{socket, POLLRDHUP, 0};
  return ioctl(socket, SIOCOUTQ, &unacknowledged) < 0 || unacknowledged == 0 ||
         poll(&closed, 1, 0) > 0 || is_host_silent(socket, peer_timeout);
}

}  // namespace

std::shared_ptr<Linger> Linger::make(double timeout, double peer_timeout) {
  auto linger = std::make_shared<Linger>(timeout, peer_timeout);
  auto& lingers = per_process<Lingers>();
  const std::lock_guard lock(lingers.mutex);
  lingers.all.push_back(linger);
  return linger;
}

void Linger::add(const Descriptor& socket) {
  const std::lock_guard lock(mutex_);
  retired_.reserve(retired_.size() + in_use_.size() + 1);  // so that retire need not allocate
  in_use_.insert(socket.get());
}

void Linger::retire(Descriptor socket) noexcept {
  const std::lock_guard lock(mutex_);
  if (in_use_.erase(socket.get()) == 0 || needs_no_wait(socket.get(), peer_timeout_)) return;
  shutdown(socket.get(), SHUT_WR);
  retired_.push_back(std::move(socket));
}

bool Linger::is_settled(bool for_open_links) {
  const auto is_done = [this](int socket) {
    return given_up_ || needs_no_wait(socket, peer_timeout_);
  };
  const std::lock_guard lock(mutex_);
  std::erase_if(retired_, [&](const Descriptor& socket) {
    // Input is discarded, in case the peer is waiting in the same way.
    recv(socket.get(), nullptr, std::size_t{1} << 30, MSG_TRUNC);
    return is_done(socket.get());
  });
  return retired_.empty() && (!for_open_links || std::ranges::all_of(in_use_, is_done));
}

// Another thread may still use the link, and must not read a stream whose input is being discarded.
// So the link's descriptor is pointed at a socket that has no connection.
void Linger::take_open_sockets() {
  const Descriptor unconnected(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const std::lock_guard lock(mutex_);
  std::erase_if(in_use_, [&](int number) {
    shutdown(number, SHUT_WR);
    Descriptor copy(fcntl(number, F_DUPFD_CLOEXEC, 0));
    if (!copy || dup3(unconnected.get(), number, O_CLOEXEC) < 0) return false;
    retired_.push_back(std::move(copy));
    return true;
  });
}

bool Linger::wait(double most_seconds, bool for_open_links) {
  auto& lingers = per_process<Lingers>();
  const Deadline start = running_now();
  for (double pause = 50e-6;; pause = std::min(2 * pause, 0.01)) {
    const double waited = std::chrono::duration<double>(running_now() - start).count();
    bool settled = true;
    double expired = 0;
    std::unique_lock lock(lingers.mutex);
    std::erase_if(lingers.all, [&](const std::shared_ptr<Linger>& linger) {
      const bool is_over = !has_communicator(linger);
      if (linger->is_settled(for_open_links)) return is_over;
      settled = false;
      if (waited >= linger->timeout_ && !linger->given_up_.exchange(true)) expired = waited;
      return false;
    });
    lock.unlock();
    if (expired > 0) {
      log(RINGLET_LOG_WARNING,
          "a peer has not taken what this process sent, {:.1f} s after it began to leave", expired);
    }
    if (settled || waited >= most_seconds) return settled;
    std::this_thread::sleep_for(std::chrono::duration<double>(pause));
  }
}

void Linger::after_destroy() {
  auto& lingers = per_process<Lingers>();
  std::unique_lock lock(lingers.mutex);
  const bool was_last = std::ranges::none_of(lingers.all, has_communicator);
  lock.unlock();
  wait(was_last ? INFINITY : 0, false);
}

bool Linger::delivered_within(double seconds) { return wait(seconds, true); }

void Linger::before_exit() {
  auto& lingers = per_process<Lingers>();
  {
    const std::lock_guard lock(lingers.mutex);
    for (const std::shared_ptr<Linger>& linger : lingers.all) linger->take_open_sockets();
  }
  wait(INFINITY, true);
}

}  // namespace ringlet::core
