// The kernels of each instruction set. Only the baseline may run before the processor is checked.
#pragma once

#include <cstddef>

#include "kernels/host/kernels.hpp"

namespace ringlet::core {

extern const HostKernels avx512_kernels;
extern const HostKernels avx2_kernels;
extern const HostKernels neon_kernels;
extern const HostKernels baseline_kernels;

// Reduces the elements in [first, last) one at a time: those too few for a vector.
void reduce_elements(const Reduction& reduction, std::size_t first, std::size_t last);

void avx2_reduce_narrow(const Reduction& reduction);
void baseline_reduce_narrow(const Reduction& reduction);
// Reduces one group of a Reduction with a wire format, whole or not.
void reduce_group(const Reduction& reduction, std::size_t group);

}  // namespace ringlet::core
