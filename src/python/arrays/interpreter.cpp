#include "interpreter.hpp"

#include <nanobind/stl/vector.h>

#include <cstring>

namespace ringlet::python {
namespace {

void raise_in_python(const Error& error) {
  // Labels and reasons come from other ranks, and may have been cut in mid-character.
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
      error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "replace"));
  const nb::object make = nb::module_::import_("ringlet._errors").attr("make_error");
  const nb::object exception = make(static_cast<int>(error.code()), message, error.ranks());
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

}  // namespace

void refuse(const std::string& message) { throw Error(RINGLET_ERROR_INVALID_ARGUMENT, message); }

void refuse_usage(const std::string& message) { throw Error(RINGLET_ERROR_INVALID_USAGE, message); }

Error last_error(ringlet_result_t result) {
  const int* ranks = nullptr;
  const int count = ringlet_last_error_ranks(&ranks);
  return {result, ringlet_last_error(), {ranks, ranks + count}};
}

std::string shown(nb::handle object) { return nb::repr(object).c_str(); }

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      raise_in_python(error);
    }
  });
}

int Interruption::ask(void* context) {
  // Python handles signals only on its main thread.
  if (gettid() != getpid()) return 0;
  auto& self = *static_cast<Interruption*>(context);
  if (self.raised_) return 1;
  const PyGILState_STATE state = PyGILState_Ensure();
  in_handler_ = true;
  if (PyErr_CheckSignals() != 0) self.raised_ = std::make_exception_ptr(nb::python_error());
  in_handler_ = false;
  PyGILState_Release(state);
  return self.raised_ ? 1 : 0;
}

}  // namespace ringlet::python
