// The memory of a Python array, of any library, which is held while a call uses it.
//
// Nothing is ever copied. An array whose memory is not its values, packed in row-major order, is
// refused with its argument's name.
//
// nanobind's ndarray is not used to read one. It cannot say why it refuses an array, it knows no
// streams, and it takes a tensor through __dlpack__, which costs more than a whole small call.
#pragma once

#include <optional>

#include "dlpack.hpp"
#include "element.hpp"
#include "interpreter.hpp"

namespace ringlet::python {

// A cudaStream_t, if one is known. Null is a stream too: the default one.
using Stream = std::optional<void*>;

class Array {
 public:
  static constexpr int on_host = -1;

  Array() = default;
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() { release(); }

  // At most once. `given` is the stream that the program has named for the call.
  void take(nb::handle object, const char* argument, bool is_written, Stream given);

  // For a call that outlasts its caller, before that returns.
  void retain();
  // Lets go of the memory.
  void release();

  explicit operator bool() const { return name != nullptr; }
  // In Ringlet's elements, of which a complex number has two.
  std::size_t count() const { return size * element.parts; }

  const char* name = nullptr;
  void* data = nullptr;
  std::size_t size = 0;  // in the array's own elements
  Element element;
  int gpu = on_host;
  Stream stream;  // on a GPU: the given one, or else its library's current one

 private:
  [[noreturn]] void refuse_as(const std::string& fault) const;
  [[noreturn]] void refuse_for(const nb::python_error& error) const;

  void take_exchanged(nb::handle object, const dlpack::ExchangeApi& api, bool is_held);
  bool take_buffer(nb::handle object);
  void take_capsule(nb::handle object);
  void describe(const dlpack::ManagedTensor& managed);
  void describe(const dlpack::Tensor& tensor);

  bool read_only_ = false;
  bool packed_ = true;
  // One of these holds the memory.
  Py_buffer buffer_{};
  dlpack::ManagedTensor* exchanged_ = nullptr;
  nb::object capsule_;
  nb::object storage_;
  nb::handle tensor_;  // PyTorch's, which the caller holds until retain() takes its storage
};

}  // namespace ringlet::python
