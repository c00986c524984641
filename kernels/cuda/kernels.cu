// The kernels, for real GPUs.
#include "kernels/cuda/primitives.cuh"

// The primitives come first.
#include "kernels/cuda/kernels.cuh"
