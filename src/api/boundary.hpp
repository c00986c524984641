// What every entry point of the C API shares: handles, checks, and turning exceptions into codes.
#pragma once

#include <cstring>

#include "base/log.hpp"
#include "runtime/setup/setup.hpp"

struct ringlet_comm {
  ringlet::core::SharedCommunicator communicator;
};

namespace ringlet::core {

// Keeps the message of the exception being handled for ringlet_last_error, and gives its code. The
// message of a refusal starts with `function`.
ringlet_result_t report_current_error(const char* function) noexcept;

template <typename Body>
ringlet_result_t boundary(const char* function, Body body) noexcept {
  ringlet_result_t result = RINGLET_SUCCESS;
  try {
    body();
  } catch (...) {
    result = report_current_error(function);
  }
  flush_log();
  return result;
}

template <typename T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse("{} is null", name);
  return *pointer;
}

// 0 for a number that is no type.
inline std::size_t element_size(ringlet_type_t type) {
  return static_cast<unsigned>(type) < type_count ? size_of(static_cast<Type>(type)) : 0;
}

inline Communicator& require_own(Communicator& communicator) {
  if (communicator.is_inherited())
    fail(RINGLET_ERROR_INVALID_USAGE, "a forked child cannot use its parent's communicator");
  return communicator;
}

inline Communicator& communicator_of(ringlet_comm_t comm) {
  return require_own(*required(comm, "comm").communicator);
}

// Reads a struct that starts with its size. A later release's struct is taken if all that this
// release does not know of it is zero.
template <typename Struct>
Struct read_versioned(const Struct* given, Struct result, const char* name,
                      const char* initializer) {
  constexpr std::size_t largest = 4096;
  if (given == nullptr) return result;
  if (given->size < sizeof(Struct) || given->size > largest) {
    refuse("{}->size is {}, but must be {}; start from {}", name, given->size, sizeof(Struct),
           initializer);
  }
  const auto* bytes = reinterpret_cast<const char*>(given);
  if (std::any_of(bytes + sizeof(Struct), bytes + given->size,
                  [](char byte) { return byte != 0; })) {
    refuse("{} sets a field that this release of Ringlet does not have", name);
  }
  return *given;
}

// 0 gives `fallback`.
inline double read_timeout(double seconds, double fallback, const char* name) {
  if (!(seconds >= 0)) refuse("{} is {}, but must be 0 or more seconds", name, seconds);
  return seconds == 0 ? fallback : seconds;
}

}  // namespace ringlet::core
