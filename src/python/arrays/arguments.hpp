// Reads the arguments that are not arrays. A bad one is refused with its name and what it takes.
#pragma once

#include <vector>

#include "array.hpp"

namespace ringlet::python {

// The blocks of an uneven call's array, in Ringlet's elements.
struct Blocks {
  std::vector<std::size_t> counts;
  std::vector<std::size_t> offsets;
};

// Refuses `array` unless it has `size` elements. `reason` follows the number.
void require_size(const Array& array, std::size_t size, const char* reason);

// Refuses blocks that `array` does not hold. `prefix` is that of the two arguments' names.
Blocks read_blocks(const Array& array, nb::handle counts, nb::handle offsets, int ranks,
                   const char* prefix = "");
// Text for the C API, which would stop at a null character.
std::string read_text(nb::handle text, const char* name);
// None gives 0, which the C API takes for the default.
double read_timeout(nb::handle seconds);
// A handle, or a stream of PyTorch, CuPy or cuda.core.
Stream read_stream(nb::handle stream);
// A number from `least` to `most`, of Python's or of an array library's.
std::int64_t read_integer(nb::handle number, const char* name, std::int64_t least,
                          std::int64_t most);
ringlet_op_t read_op(nb::handle name);
ringlet_wire_t read_wire(nb::handle name);

}  // namespace ringlet::python
