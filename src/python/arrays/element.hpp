// The element types of the buffer protocol, DLPack and ml_dtypes, in Ringlet's terms.
#pragma once

#include <nanobind/ndarray.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "ringlet/ringlet.h"

namespace ringlet::python {

struct Element {
  ringlet_type_t type = RINGLET_UINT8;
  std::size_t parts = 1;  // a complex number is 2 of its type

  bool operator==(const Element&) const = default;
  std::size_t bytes() const { return parts * ringlet_type_size(type); }
  std::string name() const;
};

// Each gives nothing for a type that Ringlet does not have.
std::optional<Element> element_of_format(std::string_view format, std::size_t bytes);
std::optional<Element> element_of_dlpack(nanobind::dlpack::dtype type);
std::optional<Element> element_of_name(std::string_view name);

}  // namespace ringlet::python
