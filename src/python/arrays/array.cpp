#include "array.hpp"

#include <unordered_map>
#include <utility>

#include "tensors.hpp"

namespace ringlet::python {
namespace {

using namespace nb::literals;

struct ArrayClass {
  const dlpack::ExchangeApi* api = nullptr;
  bool is_pytorch = false;
};

const dlpack::ExchangeApi* exchange_api_of(nb::handle type) {
  constexpr const char* name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  const auto* api =
      static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), name));
  while (api != nullptr && api->version.major != 1) api = api->earlier;
  return api;
}

// Each class is kept for good, so that no other can come to have its address.
ArrayClass class_of(nb::handle object) {
  static std::unordered_map<PyObject*, ArrayClass> known;
  const nb::handle type = object.type();
  if (const auto found = known.find(type.ptr()); found != known.end()) return found->second;
  const ArrayClass made{exchange_api_of(type), is_pytorch_tensor(object)};
  return known[type.inc_ref().ptr()] = made;
}

// CuPy's and Numba's way of naming the current stream, and of saying what may be written.
nb::dict cuda_interface_of(nb::handle object) {
  return nb::cast<nb::dict>(nb::getattr(object, "__cuda_array_interface__", nb::dict()));
}

nb::object export_capsule(nb::handle object, Stream stream) {
  // The protocol spells the default stream as 1.
  const auto number =
      stream ? std::max<std::uintptr_t>(reinterpret_cast<std::uintptr_t>(*stream), 1) : 0;
  const nb::object consumer = stream ? nb::cast(number) : nb::none();
  const nb::object method = object.attr("__dlpack__");
  try {
    return method("stream"_a = consumer, "max_version"_a = nb::make_tuple(1, 1), "copy"_a = false);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return method("stream"_a = consumer);
}

}  // namespace

void Array::release() {
  if (buffer_.obj != nullptr) PyBuffer_Release(&buffer_);
  dlpack::ManagedTensor* const exchanged = std::exchange(exchanged_, nullptr);
  if (exchanged != nullptr && exchanged->deleter != nullptr) exchanged->deleter(exchanged);
  capsule_.reset();
  storage_.reset();
}

void Array::take(nb::handle object, const char* argument, bool is_written, Stream given) {
  name = argument;
  stream = given;
  const ArrayClass type = class_of(object);
  if (type.api != nullptr) {
    take_exchanged(object, *type.api, type.is_pytorch);
  } else if (!take_buffer(object)) {
    take_capsule(object);
  }

  if (size > 0 && !packed_) refuse_as("is strided or transposed; pass a C-contiguous array");
  if (is_written && read_only_) refuse_as("is read-only, but the call writes it");
  if (size > 0 && data == nullptr) refuse_as("has no memory of its own");
  if (size > 0 && reinterpret_cast<std::uintptr_t>(data) % ringlet_type_size(element.type) != 0)
    refuse_as("is not aligned to its elements, which are " + element.name());
  if (gpu == on_host && given) refuse_as("is in host memory, where a stream has no meaning");
  if (gpu != on_host && !stream)
    refuse_as("is on a GPU, and its library names no current stream; pass stream=");
  if (!type.is_pytorch) return;
  admit_tensor(object, *this, is_written);
  tensor_ = object;
}

void Array::retain() {
  if (tensor_.is_valid()) storage_ = storage_of(std::exchange(tensor_, {}));
}

void Array::refuse_as(const std::string& fault) const { refuse(name + (" " + fault)); }

void Array::refuse_for(const nb::python_error& error) const {
  const std::string reason = nb::str(error.value()).c_str();
  refuse_as("cannot be shared by its library: " + reason.substr(0, reason.find('\n')));
}

// With `is_held` the caller holds the memory in another way, so the quicker view is enough.
void Array::take_exchanged(nb::handle object, const dlpack::ExchangeApi& api, bool is_held) {
  if (dlpack::Tensor view; is_held && api.view_tensor != nullptr) {
    if (api.view_tensor(object.ptr(), &view) != 0) refuse_for(nb::python_error());
    describe(view);
  } else {
    if (api.export_tensor(object.ptr(), &exchanged_) != 0) refuse_for(nb::python_error());
    describe(*exchanged_);
  }
  if (gpu == on_host || stream) return;
  void* current = nullptr;
  if (api.current_stream(nb::device::cuda::value, gpu, &current) != 0)
    refuse_for(nb::python_error());
  stream = current;
}

bool Array::take_buffer(nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) return false;
  std::optional<Element> found;
  if (PyObject_GetBuffer(object.ptr(), &buffer_, PyBUF_RECORDS_RO) == 0) {
    found = element_of_format(buffer_.format != nullptr ? buffer_.format : "B", buffer_.itemsize);
  } else {
    // NumPy has no format for bfloat16 and its like, but gives their memory if asked for none.
    const nb::python_error error;
    if (PyObject_GetBuffer(object.ptr(), &buffer_, PyBUF_STRIDES) != 0) {
      PyErr_Clear();
      if (!nb::hasattr(object, "__dlpack__")) refuse_for(error);
      return false;
    }
    found = element_of_name(nb::str(nb::getattr(object, "dtype", nb::none())).c_str());
  }
  if (!found) {
    const nb::str format(buffer_.format != nullptr ? buffer_.format : "?");
    refuse_as(std::string("has elements of type ") +
              nb::str(nb::getattr(object, "dtype", format)).c_str() +
              ", which Ringlet does not have; to move plain data, view it as bytes");
  }
  element = *found;
  data = buffer_.buf;
  size = buffer_.len / element.bytes();
  read_only_ = buffer_.readonly != 0;
  packed_ = PyBuffer_IsContiguous(&buffer_, 'C') != 0;
  return true;
}

// The capsule is never marked as used, so it releases the memory itself when it is dropped.
void Array::take_capsule(nb::handle object) {
  if (!nb::hasattr(object, "__dlpack__")) {
    const std::string message = name + (" is a " + std::string(Py_TYPE(object.ptr())->tp_name)) +
                                ", which has neither the buffer protocol nor DLPack";
    throw nb::type_error(message.c_str());
  }
  nb::dict interface;
  try {
    const bool on_gpu =
        nb::cast<int>(object.attr("__dlpack_device__")()[0]) == nb::device::cuda::value;
    if (on_gpu) interface = cuda_interface_of(object);
    const nb::object current = interface.attr("get")("stream");
    if (!stream && !current.is_none()) {
      const auto number = nb::cast<std::uintptr_t>(current);
      stream = reinterpret_cast<void*>(number == 1 ? 0 : number);
    }
    capsule_ = export_capsule(object, on_gpu ? stream : std::nullopt);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    refuse_for(error);
  }

  const auto contents = [&](const char* kind) {
    const bool is_valid = PyCapsule_IsValid(capsule_.ptr(), kind) != 0;
    return is_valid ? PyCapsule_GetPointer(capsule_.ptr(), kind) : nullptr;
  };
  if (const void* managed = contents("dltensor_versioned")) {
    describe(*static_cast<const dlpack::ManagedTensor*>(managed));
  } else if (const void* legacy = contents("dltensor")) {
    describe(static_cast<const dlpack::LegacyTensor*>(legacy)->tensor);
    // This form cannot say that an array is immutable, as JAX's are, so only a promise counts.
    read_only_ = !interface.contains("data");
  } else {
    refuse_as("has a __dlpack__ that gives no fresh DLPack capsule");
  }
  if (interface.contains("data")) read_only_ |= nb::cast<bool>(interface["data"][1]);
}

void Array::describe(const dlpack::ManagedTensor& managed) {
  if (managed.version.major != 1)
    refuse_as("comes in version " + std::to_string(managed.version.major) + " of DLPack, not 1");
  describe(managed.tensor);
  // What is written to a copy would be lost.
  read_only_ = (managed.flags & (managed.read_only | managed.copied)) != 0;
}

void Array::describe(const dlpack::Tensor& tensor) {
  const int device = tensor.device.device_type;
  if (device == nb::device::cuda::value) {
    gpu = tensor.device.device_id;
  } else if (device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
    refuse_as("is on DLPack's device type " + std::to_string(device) +
              ", but must be in host memory or on a CUDA GPU");
  }
  const std::optional<Element> found = element_of_dlpack(tensor.dtype);
  if (!found) {
    refuse_as("has elements of DLPack's type " + std::to_string(tensor.dtype.code) + " with " +
              std::to_string(tensor.dtype.bits) +
              " bits, which Ringlet does not have; to move them, view them as bytes");
  }
  element = *found;
  data = tensor.data != nullptr ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr;
  std::int64_t elements = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.strides != nullptr && tensor.shape[axis] != 1 && tensor.strides[axis] != elements)
      packed_ = false;
    elements *= tensor.shape[axis];
  }
  size = elements;
}

}  // namespace ringlet::python
