// The vector kernels, compiled for AArch64's NEON.
#define HWY_BASELINE_TARGETS HWY_NEON

#include "kernels/host/dispatch.hpp"
#include "kernels/host/sets.hpp"
#include "kernels/host/simd/copy.hpp"
#include "kernels/host/simd/reduce.hpp"
#include "kernels/host/simd/wire.hpp"

namespace ringlet::core {

const HostKernels neon_kernels = {"neon", dispatch<HWY_NAMESPACE::VectorLoop>, HWY_NAMESPACE::copy,
                                  HWY_NAMESPACE::stream, [](const Reduction& reduction) {
                                    in_default_float_mode(HWY_NAMESPACE::reduce_groups, reduction);
                                  }};

}  // namespace ringlet::core
