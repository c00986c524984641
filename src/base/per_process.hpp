// State that a forked child must not take over, because its locks may have been held and its
// threads and descriptors are gone.
#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>

namespace ringlet::core {

// This process's one T, made at the first use and never destroyed.
template <typename T>
T& per_process() {
  struct Instance {
    T value;
    pid_t process = getpid();
  };
  static std::atomic<Instance*> current{nullptr};
  Instance* known = current;
  if (known != nullptr && known->process == getpid()) return known->value;
  auto made = std::make_unique<Instance>();
  return (current.compare_exchange_strong(known, made.get()) ? made.release() : known)->value;
}

}  // namespace ringlet::core
