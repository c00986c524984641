// Finishes the calls that no thread of the program waits for, and completes their futures.
//
// One worker at a time, the leader, takes them from a completion queue. A future's callbacks may
// block, so the leader has another worker take over before it runs them.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "call.hpp"
#include "watchdog.hpp"
#include "workers.hpp"

namespace ringlet::pytorch {

class Watcher : public std::enable_shared_from_this<Watcher> {
 public:
  explicit Watcher(bool with_watchdog) : watchdog(with_watchdog) {}

  Watchdog watchdog;

  // Keeps the call, and so its tensors, until it is complete. Watching it again changes nothing.
  void watch(const std::shared_ptr<Call>& call) {
    std::unique_lock lock(mutex_);
    if (!calls_.try_emplace(call.get(), call).second || stopped_) return;
    if (call->join(open_queue())) return find_leader();
    // Another thread has just finished it.
    calls_.erase(call.get());
    note_result(*call);
    if (needs_leader()) find_leader();
    lock.unlock();
    call->publish();
  }

  void watch_replays(const Communicator& communicator) {
    if (!watchdog.is_armed()) return;
    watchdog.note_capture(communicator);
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
    open_queue();
    find_leader();
  }

  // Gives the watchdog its last look at the calls, including those that are still in the queue.
  void retire_watchdog() {
    if (!watchdog.is_armed()) return;
    for (const auto& [address, call] : watched()) {
      if (call->finish(0)) note_result(*call);
    }
    watchdog.check(/*last_chance=*/true);
    watchdog.disarm();
  }

  // Completes the futures of the calls that are over, and ends the threads.
  void stop() {
    if (const std::lock_guard lock(mutex_); std::exchange(stopped_, true)) return;
    for (const auto& [address, call] : watched()) {
      if (call->finish(0) && forget(address) && call->future())
        workers_->run([call = call] { call->publish(); });
    }
    workers_->stop();
    ringlet_queue_destroy(queue_);
  }

 private:
  using Calls = std::map<void*, std::shared_ptr<Call>>;

  // These three need the mutex.
  ringlet_queue_t open_queue() {
    if (queue_ == nullptr) check(ringlet_queue_create(&queue_));
    return queue_;
  }
  bool needs_leader() { return !stopped_ && (watchdog.check() || !calls_.empty()); }
  void find_leader() {
    if (!has_leader_) workers_->run([self = shared_from_this()] { self->lead(); });
    has_leader_ = true;
  }

  Calls watched() {
    const std::lock_guard lock(mutex_);
    return calls_;
  }

  std::shared_ptr<Call> watched(void* address) {
    const std::lock_guard lock(mutex_);
    const auto found = calls_.find(address);
    return found == calls_.end() ? nullptr : found->second;
  }

  // Null if another thread was first.
  std::shared_ptr<Call> forget(void* address) {
    const std::lock_guard lock(mutex_);
    const auto node = calls_.extract(address);
    return node ? node.mapped() : nullptr;
  }

  bool keeps_leading() {
    const std::lock_guard lock(mutex_);
    has_leader_ = needs_leader();
    return has_leader_;
  }

  void lead() {
    constexpr double kTurn = 0.1;  // between looks at `stopped_` and the watchdog
    while (keeps_leading()) {
      void* address = nullptr;
      int count = 0;
      ringlet_queue_take(queue_, kTurn, &address, 1, &count);
      const std::shared_ptr<Call> call = count > 0 ? watched(address) : nullptr;
      if (!call) continue;
      call->finish(Call::kForever);
      note_result(*call);  // while it is still watched, or retire_watchdog could miss its failure
      if (!forget(address) || !call->future()) continue;
      const bool resigned = resign();
      call->publish();
      if (resigned) return;
    }
  }

  // False if no thread could be started to take over.
  bool resign() {
    const std::lock_guard lock(mutex_);
    try {
      has_leader_ = false;
      if (needs_leader()) find_leader();
      return true;
    } catch (const std::exception&) {
      has_leader_ = true;
      return false;
    }
  }

  // A future carries its error to the program.
  void note_result(const Call& call) {
    if (call.error() && call.future()) watchdog.disarm();
    watchdog.note(call.error());
  }

  const std::shared_ptr<Workers> workers_ = std::make_shared<Workers>();
  std::mutex mutex_;
  ringlet_queue_t queue_ = nullptr;  // made on first use, and then constant
  Calls calls_;
  bool has_leader_ = false;
  bool stopped_ = false;
};

}  // namespace ringlet::pytorch
