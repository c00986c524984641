// What DLPack does not tell of a PyTorch tensor. It is asked through Python, so that this module
// needs neither PyTorch's headers nor its libraries.
#pragma once

#include "array.hpp"

namespace ringlet::python {

bool is_pytorch_tensor(nb::handle object);

// Refuses a tensor whose memory is not its values, or whose gradient would be wrong. For one that
// is written, it tells autograd that the values change. `array` describes the tensor's memory.
void admit_tensor(nb::handle tensor, const Array& array, bool is_written);

// What holds its memory. The tensor itself does not, since the program may give it another.
nb::object storage_of(nb::handle tensor);

}  // namespace ringlet::python
