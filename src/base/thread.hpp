// Ringlet's own threads.
#pragma once

#include <functional>
#include <thread>

namespace ringlet::core {

// The thread has every signal blocked, so that the caller's handlers never run on it.
std::thread start_thread(const char* name, std::function<void()> body);

bool on_own_thread();

// Tells the processor that this thread is in a spin loop.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb" ::: "memory");
#endif
}

}  // namespace ringlet::core
