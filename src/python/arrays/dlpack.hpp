// The parts of DLPack's ABI, version 1, that nanobind keeps to itself or does not have.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>

namespace ringlet::python::dlpack {

using Tensor = nanobind::dlpack::dltensor;

struct Version {
  std::uint32_t major;
  std::uint32_t minor;
};

// In a capsule named "dltensor", from before there were versions.
struct LegacyTensor {
  Tensor tensor;
  void* owner;
  void (*deleter)(LegacyTensor*);
};

// In a capsule named "dltensor_versioned".
struct ManagedTensor {
  static constexpr std::uint64_t read_only = 1;
  static constexpr std::uint64_t copied = 2;

  Version version;
  void* owner;
  void (*deleter)(ManagedTensor*);
  std::uint64_t flags;
  Tensor tensor;
};

// An array class's __dlpack_c_exchange_api__, which runs no Python code, as __dlpack__ does.
// Each function gives 0, or sets Python's exception.
struct ExchangeApi {
  Version version;
  const ExchangeApi* earlier;  // for another major version
  void* allocate;
  int (*export_tensor)(void* object, ManagedTensor** tensor);
  void* import_tensor;
  int (*view_tensor)(void* object, Tensor* tensor);  // may be null, and holds nothing
  int (*current_stream)(std::int32_t device_type, std::int32_t device, void** stream);
};

}  // namespace ringlet::python::dlpack
