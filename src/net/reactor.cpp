#include "net/reactor.hpp"

#include "base/log.hpp"

namespace ringlet::core {

bool is_own_fault(const Error& error) {
  const ringlet_result_t code = error.code();
  return error.ranks().empty() &&
         (code == RINGLET_ERROR_SYSTEM || code == RINGLET_ERROR_OUT_OF_MEMORY ||
          code == RINGLET_ERROR_INTERNAL);
}

void Reactor::notify(const void* event) {
  for (Wait* wait : waits_) {
    if (wait->event_ == event) wait->deadline_ = {};
  }
}

void Reactor::post(std::function<void()> action) {
  const std::lock_guard lock(posting_);
  posted_.push_back({std::move(action), nullptr});
  doorbell_.ring();
}

void Reactor::stop() {
  stopped_ = true;
  doorbell_.ring();
}

void Reactor::run() {
  while (!stopped_) turn();
}

void Reactor::turn(Deadline latest) {
  std::unique_lock lock(running_);
  targets_.assign(1, doorbell_.watch());
  for (Wait* wait : waits_) {
    wait->poll_index_ = wait->target_.fd >= 0 ? targets_.size() : 0;
    if (wait->poll_index_ != 0) targets_.push_back(wait->target_);
    latest = std::min(latest, wait->deadline_);
  }
  lock.unlock();
  sleep_on(targets_, latest);
  lock.lock();
  resume_due();
  if (targets_[0].revents != 0) run_posted();
  reap();
}

// A task that runs may add and remove waits, so those that are due go to the front beforehand.
void Reactor::resume_due() {
  const Deadline now = Clock::now();
  std::list<Wait*> due;
  for (auto next = waits_.begin(); next != waits_.end();) {
    Wait& wait = **next++;
    if (wait.poll_index_ != 0) wait.target_.revents = targets_[wait.poll_index_].revents;
    wait.due_ = wait.target_.revents != 0 || wait.deadline_ <= now;
    if (wait.due_) due.splice(due.end(), waits_, wait.position_);
  }
  waits_.splice(waits_.begin(), due);
  while (!waits_.empty() && waits_.front()->due_) {
    const std::coroutine_handle<> task = std::exchange(waits_.front()->task_, {});
    waits_.pop_front();
    task.resume();
  }
}

void Reactor::run_posted() {
  decltype(posted_) actions;
  {
    const std::lock_guard lock(posting_);
    doorbell_.clear();
    actions.swap(posted_);
  }
  for (const auto& [action, group] : actions) {
    try {
      action();
    } catch (...) {
      TaskGroup::report_current_error(group);
    }
  }
}

void Reactor::reap() {
  tasks_.remove_if([](Owned<Task<>>& task) {
    if (!task.work.await_ready()) return false;
    try {
      task.work.await_resume();
    } catch (...) {
      TaskGroup::report_current_error(task.group);
    }
    return true;
  });
}

TaskGroup::~TaskGroup() {
  const Reactor::Pause pause(reactor_);
  cancel();
}

void TaskGroup::post(std::function<Task<>()> start) {
  const std::lock_guard lock(reactor_.posting_);
  if (cancelled_) return;
  reactor_.posted_.push_back({[this, start = std::move(start)] { spawn(start()); }, this});
  reactor_.doorbell_.ring();
}

void TaskGroup::cancel() {
  const auto is_mine = [this](const auto& owned) { return owned.group == this; };
  {
    const std::lock_guard lock(reactor_.posting_);
    cancelled_ = true;
    std::erase_if(reactor_.posted_, is_mine);
  }
  reactor_.tasks_.remove_if(is_mine);
}

void TaskGroup::report_current_error(TaskGroup* group) {
  const Error error = current_error();
  if (group != nullptr && is_own_fault(error)) return group->on_fault_(error);
  log(RINGLET_LOG_DEBUG, "dropped a connection: {}", error.what());
}

}  // namespace ringlet::core
