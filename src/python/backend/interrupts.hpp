// Lets Ctrl-C end a wait. Python handles signals only on its main thread, with the GIL.
#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>

namespace ringlet::pytorch {

using Deadline = std::chrono::steady_clock::time_point;

inline Deadline after(std::chrono::milliseconds time) {
  constexpr std::chrono::milliseconds kYear = std::chrono::hours(24 * 365);  // more may overflow
  return std::chrono::steady_clock::now() + std::min(time, kYear);
}

inline double to_seconds(std::chrono::duration<double> time) { return time.count(); }

inline bool handles_signals() { return gettid() == getpid() && Py_IsInitialized() != 0; }

// Calls `is_done_within(seconds)` until it is true or the deadline has passed. In between it runs
// Python's signal handlers, and throws what they raise.
template <typename Test>
bool wait_until(Deadline deadline, const Test& is_done_within) {
  constexpr double kTurn = 0.05;
  while (true) {
    const double left = to_seconds(deadline - std::chrono::steady_clock::now());
    if (is_done_within(std::clamp(left, 0.0, kTurn))) return true;
    if (left <= kTurn) return false;
    if (!handles_signals()) continue;
    const pybind11::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
  }
}

// Ctrl-C during a blocking call. A handler of the program's own might use the communicator, which
// this thread is driving. So it is left for after the call, and only Python's default one is
// obeyed.
class CtrlC {
 public:
  // Once, with the GIL. The `signal` module is written in Python, and so would run the handlers.
  static void prepare() {
    const pybind11::module_ signals = pybind11::module_::import("_signal");
    get_handler_ = pybind11::object(signals.attr("getsignal")).release();
    default_handler_ = pybind11::object(signals.attr("default_int_handler")).release();
  }

  // For ringlet_options_t's `interrupted`, with a CtrlC as the context.
  static int ask(void* context) {
    if (!handles_signals()) return 0;
    const pybind11::gil_scoped_acquire gil;
    bool& pressed = static_cast<CtrlC*>(context)->pressed_;
    pressed =
        pressed || (get_handler_(SIGINT).is(default_handler_) && PyOS_InterruptOccurred() != 0);
    return pressed ? 1 : 0;
  }

  void raise_if_pressed() const {
    if (!pressed_) return;
    const pybind11::gil_scoped_acquire gil;
    PyErr_SetNone(PyExc_KeyboardInterrupt);
    throw pybind11::error_already_set();
  }

 private:
  static inline pybind11::handle get_handler_;
  static inline pybind11::handle default_handler_;
  bool pressed_ = false;
};

}  // namespace ringlet::pytorch
