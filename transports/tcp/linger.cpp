#include "transports/tcp/linger.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "base/running_time.hpp"

namespace ringlet::core {
namespace {

struct Lingers {
  std::mutex mutex;
  std::vector<std::weak_ptr<Linger>> all;
};

void wait_at_exit(int status, void* /*argument*/) {
  if (status != 0) return;
  auto& lingers = per_process<Lingers>();
  const std::lock_guard lock(lingers.mutex);
  for (const std::weak_ptr<Linger>& known : lingers.all) {
    if (const auto linger = known.lock()) linger->wait();
  }
}

// A peer that has closed its end wants nothing more.
bool is_delivered(int socket) {
  int unacknowledged = 0;
  pollfd closed{socket, POLLRDHUP, 0};
  return ioctl(socket, SIOCOUTQ, &unacknowledged) < 0 || unacknowledged == 0 ||
         poll(&closed, 1, 0) > 0;
}

}  // namespace

std::shared_ptr<Linger> Linger::make(double seconds) {
  [[maybe_unused]] static const int hooked = on_exit(wait_at_exit, nullptr);
  auto linger = std::make_shared<Linger>(seconds);
  auto& lingers = per_process<Lingers>();
  const std::lock_guard lock(lingers.mutex);
  std::erase_if(lingers.all, [](const std::weak_ptr<Linger>& known) { return known.expired(); });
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
  if (in_use_.erase(socket.get()) == 0 || is_delivered(socket.get())) return;
  shutdown(socket.get(), SHUT_WR);
  retired_.push_back(std::move(socket));
}

bool Linger::all_delivered() {
  const std::lock_guard lock(mutex_);
  std::erase_if(retired_, [](const Descriptor& socket) {
    // Input is discarded, in case the peer is waiting in the same way.
    recv(socket.get(), nullptr, std::size_t{1} << 30, MSG_TRUNC);
    return is_delivered(socket.get());
  });
  return retired_.empty() && std::ranges::all_of(in_use_, is_delivered);
}

void Linger::wait() noexcept {
  const Deadline deadline = after(seconds_, running_now());
  for (double pause = 50e-6; !given_up_ && !all_delivered(); pause = std::min(2 * pause, 0.01)) {
    if (running_now() >= deadline) {
      log(RINGLET_LOG_WARNING,
          "a peer has not taken what this rank sent, within {:g} s of its leaving", seconds_);
      return;
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(pause));
  }
}

}  // namespace ringlet::core
