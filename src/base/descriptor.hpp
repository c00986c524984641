// Owned file descriptors, and sleeping on them.
#pragma once

#include <poll.h>

#include <atomic>
#include <span>
#include <utility>

#include "base/clock.hpp"

namespace ringlet::core {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number);
  Descriptor(Descriptor&& other) noexcept
      : number_(std::exchange(other.number_, -1)), mark_(std::exchange(other.mark_, nullptr)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    std::swap(mark_, other.mark_);
    return *this;
  }
  ~Descriptor();

  // Takes the result of a system call, and throws "cannot ACTION" if that failed.
  static Descriptor checked(int result, const char* action);

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
  std::atomic<bool>* mark_ = nullptr;  // see fork.hpp
};

// An eventfd that wakes a thread which polls it. It stays readable from ring() until clear().
class Doorbell {
 public:
  Doorbell();
  void ring() const;
  void clear() const;
  pollfd watch() const { return {event_.get(), POLLIN, 0}; }

 private:
  Descriptor event_;
};

// Raises the process's soft limit on open files towards its hard limit, at the first call only.
void raise_descriptor_limit();

// Returns when a descriptor is ready, the deadline passes or a signal arrives.
void sleep_on(std::span<pollfd> descriptors, Deadline deadline);

}  // namespace ringlet::core
