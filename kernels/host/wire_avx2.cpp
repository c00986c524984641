// The wire formats' kernel, compiled for AVX2 with F16C. The AVX-512 set uses it too.
#define HWY_BASELINE_TARGETS HWY_AVX2

#include "kernels/host/dispatch.hpp"
#include "kernels/host/simd/wire.hpp"

namespace ringlet::core {

void avx2_reduce_narrow(const Reduction& reduction) {
  in_default_float_mode(HWY_NAMESPACE::reduce_groups, reduction);
}

}  // namespace ringlet::core
