// Copies a gradient into its slot.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace ringlet::ddp {

#if defined(__x86_64__)
// `to` is aligned to a line, and nothing overlaps.
[[gnu::target("avx512f")]] inline void stream(std::byte* to, const std::byte* from,
                                              std::size_t bytes) {
  constexpr std::size_t line = sizeof(__m512i);
  std::size_t done = 0;
  for (; done + line <= bytes; done += line)
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to + done), _mm512_loadu_si512(from + done));
  std::memcpy(to + done, from + done, bytes - done);
  _mm_sfence();  // the release that starts the bucket does not order streamed stores
}
#endif

// A large model's buckets have left the cache since the last pass. Storing whole lines past the
// cache saves reading them back only to overwrite them, which is almost half of the copy's time.
inline void copy_to_slot(void* slot, const void* gradient, std::size_t bytes,
                         [[maybe_unused]] std::size_t all_buckets_bytes) {
#if defined(__x86_64__)
  const auto to = reinterpret_cast<std::uintptr_t>(slot);
  const auto from = reinterpret_cast<std::uintptr_t>(gradient);
  const bool apart = to + bytes <= from || from + bytes <= to;
  if (bytes >= 64 << 10 && all_buckets_bytes >= 32 << 20 && apart &&
      __builtin_cpu_supports("avx512f"))
    return stream(static_cast<std::byte*>(slot), static_cast<const std::byte*>(gradient), bytes);
#endif
  if (bytes > 0) std::memmove(slot, gradient, bytes);
}

}  // namespace ringlet::ddp
