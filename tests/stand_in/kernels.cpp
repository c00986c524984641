// Ringlet's kernels, for the CPU.
#include "base/launch.hpp"
#include "stand_in/primitives.hpp"

// The primitives come first.
#include "kernels/cuda/kernels.cuh"

static_assert(alignof(ringlet::core::Launch) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__,
              "a kernel's parameter lies in a vector of bytes");
