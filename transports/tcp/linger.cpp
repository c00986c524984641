#include "transports/tcp/linger.hpp"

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

}  // namespace

std::shared_ptr<Linger> Linger::make(double timeout) {
  auto linger = std::make_shared<Linger>(timeout);
  auto& lingers = per_process<Lingers>();
  const std::lock_guard lock(lingers.mutex);
  lingers.all.push_back(linger);
  return linger;
}

void Linger::add(std::shared_ptr<Stream> stream) {
  const std::lock_guard lock(mutex_);
  streams_.push_back(std::move(stream));
}

void Linger::keep(std::shared_ptr<void> support) noexcept {
  const std::lock_guard lock(mutex_);
  if (!streams_.empty()) support_ = std::move(support);
}

bool Linger::is_settled(bool is_over) {
  const std::lock_guard lock(mutex_);
  bool settled = true;
  std::erase_if(streams_, [&](const std::shared_ptr<Stream>& stream) {
    if (is_over) stream->finish(true);
    const bool is_done = given_up_ || stream->is_delivered();
    settled &= is_done;
    if (is_done && is_over) stream->close();
    return is_done && is_over;
  });
  return settled;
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
      if ((!is_over && !for_open_links) || linger->is_settled(is_over)) return is_over;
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
    for (const std::shared_ptr<Linger>& linger : lingers.all) {
      const std::lock_guard its_lock(linger->mutex_);
      for (const std::shared_ptr<Stream>& stream : linger->streams_) stream->finish(true);
    }
  }
  wait(INFINITY, true);
}

}  // namespace ringlet::core
