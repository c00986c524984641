// Runs Tasks on one thread, so that any number of handshakes go on at once and a silent peer holds
// up no other. Another thread may call post() and stop(), and anything else while it holds a Pause.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <vector>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "net/task.hpp"

namespace ringlet::core {

// Whether it comes from this process's own system or limits, and is not yet blamed on any rank.
bool is_own_fault(const Error& error);

class TaskGroup;

class Reactor {
 public:
  // Awaiting it gives true when the descriptor is ready, and otherwise false.
  class Wait {
   public:
    Wait(Reactor& reactor, pollfd target, Deadline deadline, const void* event)
        : reactor_(reactor), target_(target), deadline_(deadline), event_(event) {}
    Wait(const Wait&) = delete;
    ~Wait() {
      if (task_) reactor_.waits_.erase(position_);
    }

    bool await_ready() const { return false; }
    void await_suspend(std::coroutine_handle<> task) {
      position_ = reactor_.waits_.insert(reactor_.waits_.end(), this);
      task_ = task;
    }
    bool await_resume() const { return target_.revents != 0; }

   private:
    friend class Reactor;
    Reactor& reactor_;
    pollfd target_;
    Deadline deadline_;
    const void* event_;
    std::coroutine_handle<> task_;  // set while this is in a list of the reactor's
    std::list<Wait*>::iterator position_;
    std::size_t poll_index_ = 0;  // 0 if its descriptor is not being polled
    bool due_ = false;
  };

  // While it lasts, no task runs. It allocates nothing, so a destructor can rely on it.
  class Pause {
   public:
    explicit Pause(Reactor& reactor) : reactor_(reactor), lock_(reactor.running_) {}
    ~Pause() { reactor_.doorbell_.ring(); }

   private:
    Reactor& reactor_;
    std::lock_guard<std::mutex> lock_;
  };

  // It also ends at a notify with `event`, if that is given.
  Wait ready(int descriptor, short events, Deadline deadline, const void* event = nullptr) {
    return {*this, {descriptor, events, 0}, deadline, event};
  }
  Wait sleep(Deadline deadline) { return ready(-1, 0, deadline); }
  // Sleeps until notify is called with the same address, which is only a name.
  Wait wait_for(const void* event, Deadline deadline = never) {
    return {*this, {-1, 0, 0}, deadline, event};
  }
  void notify(const void* event);

  // Keeps the task until it ends. An error that escapes it is logged at the debug level.
  void spawn(Task<> task) { tasks_.push_back({std::move(task), nullptr}); }
  void cancel_all() { tasks_.clear(); }

  void post(std::function<void()> action);
  void stop();
  bool stopped() const { return stopped_; }

  // Sleeps until something is due, but not past `latest`, and runs it. If this throws, no task is
  // lost.
  void turn(Deadline latest = never);
  // Until stop().
  void run();

  template <typename T>
  T finish(Task<T> task) {
    while (!task.await_ready()) turn();
    return task.await_resume();
  }

 private:
  friend class TaskGroup;

  template <typename Work>
  struct Owned {
    Work work;
    TaskGroup* group;
  };

  void resume_due();
  void run_posted();
  void reap();

  Doorbell doorbell_;
  std::mutex running_;  // held except while polling
  std::mutex posting_;
  std::vector<Owned<std::function<void()>>> posted_;
  std::atomic<bool> stopped_{false};
  std::vector<pollfd> targets_;
  std::list<Wait*> waits_;
  std::list<Owned<Task<>>> tasks_;  // after waits_, which their frames leave as they are destroyed
};

// The tasks of one owner, on a reactor that others use too.
class TaskGroup {
 public:
  // `on_fault` gets each error that escapes a task and is this process's own fault.
  TaskGroup(Reactor& reactor, std::function<void(const Error&)> on_fault)
      : reactor_(reactor), on_fault_(std::move(on_fault)) {}
  TaskGroup(const TaskGroup&) = delete;
  // Not under a Pause, nor in a task.
  ~TaskGroup();

  void spawn(Task<> task) { reactor_.tasks_.push_back({std::move(task), this}); }
  // From any thread. `start` is called on the reactor's.
  void post(std::function<Task<>()> start);
  // Ends every task. What has been posted, or is posted later, never starts.
  void cancel();

 private:
  friend class Reactor;
  static void report_current_error(TaskGroup* group);

  Reactor& reactor_;
  std::function<void(const Error&)> on_fault_;
  bool cancelled_ = false;  // guarded by the reactor's posting_
};

}  // namespace ringlet::core
