// What every part of the module needs from Python: the GIL, signals and exceptions.
//
// The GIL guards all of the module's data. It is given up only inside without_gil(), and whenever a
// Python object is dropped, so no container is in mid-change at those times.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <limits>
#include <string>

#include "ringlet/error.hpp"

namespace ringlet::python {

namespace nb = nanobind;

inline constexpr double forever = std::numeric_limits<double>::infinity();

// These reach Python as ringlet.ArgumentError and ringlet.UsageError.
[[noreturn]] void refuse(const std::string& message);
[[noreturn]] void refuse_usage(const std::string& message);

// For the result, not a success, that this thread has just had.
Error last_error(ringlet_result_t result);

// Its repr().
std::string shown(nb::handle object);
// Has every ringlet::Error raised as its class in ringlet/_errors.py.
void translate_errors();

// `body` must not throw.
template <typename Body>
auto without_gil(const Body& body) {
  PyThreadState* const state = PyEval_SaveThread();
  const auto result = body();
  try {
    PyEval_RestoreThread(state);
  } catch (const abi::__forced_unwind&) {
    // Python is exiting, and ends this daemon thread. Unwinding would drop objects with no GIL.
    while (true) pause();
  }
  return result;
}

// Calls `is_done_within(seconds)`, with the GIL, until it is true or `seconds` have passed. In
// between it runs Python's signal handlers, and throws what they raise.
template <typename Test>
bool wait_interruptibly(double seconds, const Test& is_done_within) {
  using Clock = std::chrono::steady_clock;
  constexpr double turn = 0.05;
  const Clock::time_point start = Clock::now();
  for (double left = seconds; !is_done_within(std::clamp(left, 0.0, turn));) {
    if (left <= turn) return false;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    left = seconds - std::chrono::duration<double>(Clock::now() - start).count();
  }
  return true;
}

// Runs Python's signal handlers during a blocking call. One that raises aborts the communicator.
class Interruption {
 public:
  void attach(ringlet_options_t& options) {
    options.interrupted = &ask;
    options.context = this;
  }

  // A handler's exception takes the place of the call's result.
  void rethrow() const {
    if (raised_) std::rethrow_exception(raised_);
  }

  // The interrupted thread holds a progress lock, so a handler that waited could never be served.
  static void refuse_inside_handler() {
    if (in_handler_ && gettid() == getpid())
      refuse_usage("a signal handler that interrupts a blocking call may only abort");
  }

 private:
  static int ask(void* context);

  static inline bool in_handler_ = false;  // of the main thread
  std::exception_ptr raised_;
};

}  // namespace ringlet::python
