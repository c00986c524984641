// What the host and the GPU spell differently. Each float operation here rounds once, to nearest
// even: nvcc never fuses these intrinsics, and the host is compiled with -ffp-contract=off.
#pragma once

#include <cstring>

#ifdef __CUDACC__
#define RINGLET_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define RINGLET_HOST_DEVICE inline
#endif

// An array stays in a GPU's registers only if every loop over it is unrolled.
#ifdef __CUDA_ARCH__
#define RINGLET_FULL_UNROLL _Pragma("unroll")
#define RINGLET_ROLLED _Pragma("unroll 1")
// The compiler forgets how the word was made, and so keeps none of its parts in registers.
#define RINGLET_OPAQUE(word) asm volatile("" : "+r"(word))
#else
#define RINGLET_FULL_UNROLL
#define RINGLET_ROLLED
#define RINGLET_OPAQUE(word) static_cast<void>(word)
#endif

namespace ringlet::core {

// std::bit_cast, which device code may not call.
template <typename To, typename From>
RINGLET_HOST_DEVICE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

#ifdef __CUDA_ARCH__
RINGLET_HOST_DEVICE float float_sum(float a, float b) { return __fadd_rn(a, b); }
RINGLET_HOST_DEVICE double float_sum(double a, double b) { return __dadd_rn(a, b); }
RINGLET_HOST_DEVICE float float_product(float a, float b) { return __fmul_rn(a, b); }
RINGLET_HOST_DEVICE double float_product(double a, double b) { return __dmul_rn(a, b); }
RINGLET_HOST_DEVICE float float_quotient(float a, float b) { return __fdiv_rn(a, b); }
RINGLET_HOST_DEVICE double float_quotient(double a, double b) { return __ddiv_rn(a, b); }
#else
RINGLET_HOST_DEVICE float float_sum(float a, float b) { return a + b; }
RINGLET_HOST_DEVICE double float_sum(double a, double b) { return a + b; }
RINGLET_HOST_DEVICE float float_product(float a, float b) { return a * b; }
RINGLET_HOST_DEVICE double float_product(double a, double b) { return a * b; }
RINGLET_HOST_DEVICE float float_quotient(float a, float b) { return a / b; }
RINGLET_HOST_DEVICE double float_quotient(double a, double b) { return a / b; }
#endif

}  // namespace ringlet::core
