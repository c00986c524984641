#include "base/descriptor.hpp"

#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/fork.hpp"

namespace ringlet::core {

Descriptor::Descriptor(int number) : number_(number), mark_(mark_of(number)) {
  if (mark_ != nullptr) *mark_ = true;
}

Descriptor::~Descriptor() {
  if (mark_ != nullptr) *mark_ = false;
  if (number_ >= 0) close(number_);
}

Descriptor Descriptor::checked(int result, const char* action) {
  if (result < 0) fail_system(action);
  return Descriptor(result);
}

Doorbell::Doorbell()
    : event_(Descriptor::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd")) {}

void Doorbell::ring() const { eventfd_write(event_.get(), 1); }

void Doorbell::clear() const {
  eventfd_t rings = 0;
  eventfd_read(event_.get(), &rings);
}

void raise_descriptor_limit() {
  // Enough for the largest job. A program that closes every possible descriptor would suffer more.
  constexpr rlim_t enough = 1 << 17;
  static std::atomic_flag raised;
  rlimit limit{};
  if (raised.test_and_set() || getrlimit(RLIMIT_NOFILE, &limit) < 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, enough));
  setrlimit(RLIMIT_NOFILE, &limit);
}

void sleep_on(std::span<pollfd> descriptors, Deadline deadline) {
  const auto left = std::chrono::nanoseconds(std::max(deadline - Clock::now(), {})).count();
  const timespec span{left / 1'000'000'000, left % 1'000'000'000};
  if (ppoll(descriptors.data(), descriptors.size(), deadline == never ? nullptr : &span, nullptr) <
          0 &&
      errno != EINTR) {
    fail_system("poll");
  }
}

}  // namespace ringlet::core
