// A process group's communicator and its unfinished calls, from set-up to close().
#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "watcher.hpp"

namespace ringlet::pytorch {

class Group {
 public:
  using Calls = std::vector<std::shared_ptr<Call>>;
  enum class Closing { kAwaitCollectives, kPromptly };

  Group(Communicator communicator, bool with_watchdog)
      : watcher(std::make_shared<Watcher>(with_watchdog)), communicator_(std::move(communicator)) {}

  Streams streams;
  const std::shared_ptr<Watcher> watcher;

  // Null once closed.
  Communicator communicator() const {
    const std::lock_guard lock(mutex_);
    return communicator_;
  }

  Communicator open_communicator() const {
    Communicator open = communicator();
    if (!open) fail("this process group has been destroyed");
    return open;
  }

  // The error that has stuck to the communicator, if any, even once it is closed.
  std::exception_ptr failure() const {
    if (const Communicator open = communicator()) return collected(failure_of(open));
    const std::lock_guard lock(mutex_);
    return last_failure_;
  }

  // For an error, or none, that is about to reach the program.
  std::exception_ptr collected(std::exception_ptr error) const {
    if (error) watcher->watchdog.disarm();
    return error;
  }

  void abort(const char* reason) const {
    watcher->watchdog.disarm();
    if (const Communicator open = communicator()) check(ringlet_comm_abort(open.get(), reason));
  }

  // A forked child has none of the threads, and may have been forked with a mutex held.
  bool inherited() const { return getpid() != owner_; }

  void add(const std::shared_ptr<Call>& call) {
    const std::lock_guard lock(mutex_);
    if (calls_.size() >= prune_at_) {
      std::erase_if(calls_, [](const std::weak_ptr<Call>& entry) { return entry.expired(); });
      prune_at_ = 2 * calls_.size() + 16;
    }
    calls_.push_back(call);
  }

  Calls unfinished() const {
    Calls calls;
    {
      const std::lock_guard lock(mutex_);
      calls.reserve(calls_.size());
      for (const std::weak_ptr<Call>& entry : calls_) calls.push_back(entry.lock());
    }
    std::erase_if(calls,
                  [](const std::shared_ptr<Call>& call) { return !call || call->finish(0); });
    return calls;
  }

  // Frees the communicator and ends the threads. Call it without the GIL, which callbacks need.
  void close(Closing closing) {
    if (inherited()) return;
    if (closing == Closing::kAwaitCollectives) {
      for (const auto& call : unfinished()) {
        if (call->number() != Call::kUnordered) call->await(Deadline::max());
      }
      // Messages too: on a GPU, even a send that was waited for may still be pending.
      streams.drain(Deadline::max());
    }
    Communicator communicator;
    {
      const std::lock_guard lock(mutex_);
      communicator.swap(communicator_);
    }
    if (!communicator) return;
    end_calls(communicator);
    std::exception_ptr failure = failure_of(communicator);
    communicator.reset();  // cancels the standing receives
    watcher->stop();
    const std::lock_guard lock(mutex_);
    last_failure_ = std::move(failure);
  }

 private:
  // Pending calls get a second, since nobody may ever answer them. Then the communicator is
  // aborted, unless only standing receives are left, which must not fail other ranks.
  void end_calls(const Communicator& communicator) {
    const Deadline deadline = after(std::chrono::seconds(1));
    const bool drained = streams.drain(deadline);
    Calls pending = unfinished();
    while (!pending.empty() && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));  // a wait would end the standing
      pending = unfinished();
    }
    watcher->retire_watchdog();
    if (drained && std::ranges::all_of(pending, &Call::is_standing)) return;
    ringlet_comm_abort(communicator.get(), "its process group was closed with calls pending");
    for (const std::shared_ptr<Call>& call : pending) call->finish(Call::kForever);
  }

  const pid_t owner_ = getpid();

  mutable std::mutex mutex_;
  Communicator communicator_;
  std::exception_ptr last_failure_;
  std::vector<std::weak_ptr<Call>> calls_;  // an unfinished one is owned by its Work or the watcher
  size_t prune_at_ = 0;
};

// The process's groups, so that those still open can be closed at exit.
class Groups {
 public:
  static std::shared_ptr<Group> open(Communicator communicator, bool with_watchdog) {
    auto group = std::make_shared<Group>(std::move(communicator), with_watchdog);
    const std::lock_guard lock(mutex_);
    std::erase_if(all_, [](const std::weak_ptr<Group>& entry) { return entry.expired(); });
    all_.push_back(group);
    return group;
  }

  // A thread that asks for the GIL once the interpreter is finalising ends the process.
  static void close_all() {
    std::vector<std::weak_ptr<Group>> taken;
    {
      const std::lock_guard lock(mutex_);
      taken.swap(all_);
    }
    for (const std::weak_ptr<Group>& entry : taken) {
      if (const auto group = entry.lock()) group->close(Group::Closing::kPromptly);
    }
  }

 private:
  static inline std::mutex mutex_;
  static inline std::vector<std::weak_ptr<Group>> all_;
};

}  // namespace ringlet::pytorch
