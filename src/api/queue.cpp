// Completion queues, with their entry points.
#include <sys/timerfd.h>

#include <deque>

#include "api/boundary.hpp"
#include "api/group.hpp"

using namespace ringlet::core;

namespace {

// The CUDA driver has no descriptor for an event, so a queue that waits for one asks this often.
constexpr long gpu_poll_nanoseconds = 200'000;

// Outlives its handle while calls that will report to it are pending.
class Completions {
 public:
  struct Entry {
    void* context;
    std::size_t pending_calls;
    std::vector<std::shared_ptr<DeviceEvent>> events;
  };
  using Entries = std::list<Entry>;

  int descriptor() const { return timer_.get(); }

  Entries::iterator add(Entry entry) {
    const std::lock_guard lock(mutex_);
    return on_host_.insert(on_host_.end(), std::move(entry));
  }

  // Allocates nothing, since it runs on whichever thread completed the call.
  void count_down(Entries::iterator entry) {
    const std::lock_guard lock(mutex_);
    if (--entry->pending_calls > 0) return;
    Entries& next = entry->events.empty() ? complete_ : on_gpu_;
    next.splice(next.end(), on_host_, entry);
    set_timer();
  }

  int take(std::span<void*> contexts) {
    const std::lock_guard lock(mutex_);
    for (auto next = on_gpu_.begin(); next != on_gpu_.end();) {
      const auto entry = next++;
      if (has_ended(*entry)) complete_.splice(complete_.end(), on_gpu_, entry);
    }
    std::size_t count = 0;
    for (; count < contexts.size() && !complete_.empty(); complete_.pop_front())
      contexts[count++] = complete_.front().context;
    set_timer();
    return static_cast<int>(count);
  }

 private:
  // If the driver has failed, the request has ended too, and testing it gives that error.
  static bool has_ended(const Entry& entry) {
    try {
      return std::ranges::all_of(entry.events, &DeviceEvent::done);
    } catch (const Error&) {
      return true;
    }
  }

  // Setting a timer also makes it unreadable until it next expires. A time of 0 stops it.
  void set_timer() const {
    itimerspec time{};
    time.it_value.tv_nsec = !complete_.empty() ? 1 : !on_gpu_.empty() ? gpu_poll_nanoseconds : 0;
    timerfd_settime(timer_.get(), 0, &time, nullptr);
  }

  Descriptor timer_ = Descriptor::checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC),
                                          "create a completion queue's descriptor");
  std::mutex mutex_;
  Entries on_host_;
  Entries on_gpu_;
  Entries complete_;
};

}  // namespace

struct ringlet_queue {
  std::shared_ptr<Completions> completions = std::make_shared<Completions>();
  std::uint32_t forks = fork_count;
};

namespace {

const std::shared_ptr<Completions>& completions_of(ringlet_queue_t queue) {
  if (required(queue, "queue").forks != fork_count)
    fail(RINGLET_ERROR_INVALID_USAGE, "a forked child cannot use its parent's queue");
  return queue->completions;
}

}  // namespace

ringlet_result_t ringlet_queue_create(ringlet_queue_t* queue) {
  return boundary(__func__, [&] {
    required(queue, "queue") = nullptr;
    *queue = new ringlet_queue;
  });
}

ringlet_result_t ringlet_queue_destroy(ringlet_queue_t queue) {
  delete queue;
  return RINGLET_SUCCESS;
}

int ringlet_queue_descriptor(ringlet_queue_t queue) {
  return queue != nullptr ? queue->completions->descriptor() : -1;
}

ringlet_result_t ringlet_queue_add(ringlet_queue_t queue, ringlet_request_t request,
                                   void* context) {
  return boundary(__func__, [&] {
    const std::shared_ptr<Completions>& completions = completions_of(queue);
    const std::vector<Deferred>& calls = started_calls(request);
    // The extra count keeps the entry back until every call has been told of it.
    Completions::Entry entry{context, calls.size() + 1};
    for (const Deferred& call : calls) {
      require_own(*call.communicator);
      if (call.operation->event) entry.events.push_back(call.operation->event);
    }
    const auto count_down = [completions, added = completions->add(std::move(entry))] {
      completions->count_down(added);
    };
    for (const Deferred& call : calls) call.communicator->when_done(*call.operation, count_down);
    count_down();
  });
}

ringlet_result_t ringlet_queue_take(ringlet_queue_t queue, double seconds, void** contexts,
                                    int capacity, int* count) {
  return boundary(__func__, [&] {
    required(count, "count") = 0;
    required(contexts, "contexts");
    if (capacity < 1) refuse("capacity is {}, but must be 1 or more", capacity);
    Completions& completions = *completions_of(queue);
    const Deadline deadline = after(read_timeout(seconds, 0, "seconds"));
    while (true) {
      *count = completions.take({contexts, static_cast<std::size_t>(capacity)});
      if (*count > 0 || Clock::now() >= deadline) return;
      pollfd readable{completions.descriptor(), POLLIN, 0};
      sleep_on({&readable, 1}, deadline);
    }
  });
}
