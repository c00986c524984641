// The descriptors that a thread is about to sleep on, each once. Many links share one, and poll
// refuses a list that is longer than the limit on open files, repeats included.
#pragma once

#include <vector>

#include "base/descriptor.hpp"

namespace ringlet::core {

class PollSet {
 public:
  void clear() { entries_.clear(); }

  void add(pollfd entry) {
    if (entry.fd < 0) return;
    if (has(entry.fd)) {
      short& events = entries_[places_[entry.fd]].events;
      events = static_cast<short>(events | entry.events);
      return;
    }
    if (std::ssize(places_) <= entry.fd) places_.resize(entry.fd + 1);
    places_[entry.fd] = entries_.size();
    entries_.push_back(entry);
  }

  void sleep(Deadline deadline) { sleep_on(entries_, deadline); }

  // What the sleep found for that descriptor.
  short found(int descriptor) const {
    return has(descriptor) ? entries_[places_[descriptor]].revents : short{0};
  }

 private:
  bool has(int descriptor) const {
    return descriptor >= 0 && descriptor < std::ssize(places_) &&
           places_[descriptor] < entries_.size() && entries_[places_[descriptor]].fd == descriptor;
  }

  std::vector<pollfd> entries_;
  std::vector<std::size_t>
      places_;  // in entries_, by descriptor; may be left from an earlier sleep
};

}  // namespace ringlet::core
