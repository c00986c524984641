#include "tensors.hpp"

namespace ringlet::python {
namespace {

// The names and functions that each call needs. They are never released.
struct PyTorch {
  explicit PyTorch(nb::handle torch)
      : is_grad_enabled(nb::object(torch.attr("is_grad_enabled")).release()),
        increment_version(nb::object(torch.attr("_C").attr("_increment_version")).release()) {}

  nb::handle is_grad_enabled;
  nb::handle increment_version;
  nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
  nb::handle is_neg = PyUnicode_InternFromString("is_neg");
  nb::handle is_conj = PyUnicode_InternFromString("is_conj");
  nb::handle untyped_storage = PyUnicode_InternFromString("untyped_storage");
  nb::handle nbytes = PyUnicode_InternFromString("nbytes");
  nb::handle storage_offset = PyUnicode_InternFromString("storage_offset");
};

std::optional<PyTorch> pytorch;

}  // namespace

bool is_pytorch_tensor(nb::handle object) {
  const nb::object torch = nb::handle(PyImport_GetModuleDict()).attr("get")("torch");
  if (!nb::hasattr(torch, "Tensor") || !nb::isinstance(object, torch.attr("Tensor"))) return false;
  if (!pytorch) pytorch = PyTorch(torch);
  return true;
}

nb::object admit_tensor(nb::handle tensor, const Array& array, bool is_written) {
  const PyTorch& torch = *pytorch;
  const auto refuse_as = [&](const char* fault) { refuse(array.name + std::string(fault)); };
  if (tensor.attr(torch.requires_grad).is(Py_True) && torch.is_grad_enabled().is(Py_True))
    refuse_as(" requires grad, but autograd cannot follow a call; detach it, or use no_grad()");
  if (tensor.attr(torch.is_neg)().is(Py_True))
    refuse_as(" is a lazily negated view; pass its resolve_neg()");
  if (array.element.parts == 2 && tensor.attr(torch.is_conj)().is(Py_True))
    refuse_as(" is a lazily conjugated view; pass its resolve_conj()");

  // FSDP, for one, frees a storage under its tensors.
  nb::object storage = tensor.attr(torch.untyped_storage)();
  const auto held = nb::cast<std::size_t>(storage.attr(torch.nbytes)());
  const auto offset = nb::cast<std::size_t>(tensor.attr(torch.storage_offset)());
  if (array.size > 0 && held < (offset + array.size) * array.element.bytes())
    refuse_as(" reaches past its storage: was that freed or resized?");
  if (is_written) torch.increment_version(nb::make_tuple(tensor));
  return storage;
}

}  // namespace ringlet::python
