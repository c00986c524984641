// The C library's fortified headers define some of these functions themselves.
#undef _FORTIFY_SOURCE

#include "saboteur.hpp"

#include <dlfcn.h>
#include <ifaddrs.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <new>

namespace ringlet::test {
namespace {

std::atomic<bool> active{false};
Resource chosen_resource;
long chosen_number;
std::atomic<long> uses{0};
std::atomic<const char*> victim{nullptr};

bool strikes(Resource resource, const char* name) {
  if (!active || resource != chosen_resource || uses++ != chosen_number) return false;
  victim = name;
  return true;
}

}  // namespace

void sabotage(Resource resource, long number) {
  chosen_resource = resource;
  chosen_number = number;
  active = true;
}

long stop_sabotage() {
  active = false;
  return uses;
}

const char* sabotaged() { return victim; }

}  // namespace ringlet::test

using ringlet::test::Resource;
using ringlet::test::strikes;

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  void* memory = strikes(Resource::allocation, "operator new") ? nullptr : std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

// NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
#define FAILING(Result, name, error, failure, parameters, ...)                                \
  extern "C" Result name parameters {                                                         \
    static const auto real = reinterpret_cast<Result(*) parameters>(dlsym(RTLD_NEXT, #name)); \
    if (!strikes(Resource::system_call, #name)) return real(__VA_ARGS__);                     \
    errno = error;                                                                            \
    return failure;                                                                           \
  }

// clang-format off
FAILING(int, socket, EMFILE, -1, (int a, int b, int c) noexcept, a, b, c)
FAILING(int, bind, ENOMEM, -1, (int a, const sockaddr* b, socklen_t c) noexcept, a, b, c)
FAILING(int, listen, ENOMEM, -1, (int a, int b) noexcept, a, b)
FAILING(int, connect, ENOBUFS, -1, (int a, const sockaddr* b, socklen_t c), a, b, c)
FAILING(int, accept4, EMFILE, -1, (int a, sockaddr* b, socklen_t* c, int d), a, b, c, d)
FAILING(int, getsockname, ENOBUFS, -1, (int a, sockaddr* b, socklen_t* c) noexcept, a, b, c)
FAILING(int, setsockopt, ENOMEM, -1, (int a, int b, int c, const void* d, socklen_t e) noexcept, a, b, c, d, e)
FAILING(ssize_t, send, ENOBUFS, -1, (int a, const void* b, size_t c, int d), a, b, c, d)
FAILING(ssize_t, sendto, ENOBUFS, -1, (int a, const void* b, size_t c, int d, const sockaddr* e, socklen_t f), a, b, c, d, e, f)
FAILING(ssize_t, sendmsg, ENOBUFS, -1, (int a, const msghdr* b, int c), a, b, c)
FAILING(ssize_t, recv, ENOMEM, -1, (int a, void* b, size_t c, int d), a, b, c, d)
FAILING(ssize_t, recvmsg, ENOMEM, -1, (int a, msghdr* b, int c), a, b, c)
FAILING(int, recvmmsg, ENOMEM, -1, (int a, mmsghdr* b, unsigned c, int d, timespec* e), a, b, c, d, e)
FAILING(int, ppoll, ENOMEM, -1, (pollfd* a, nfds_t b, const timespec* c, const sigset_t* d), a, b, c, d)
FAILING(int, eventfd, EMFILE, -1, (unsigned a, int b) noexcept, a, b)
FAILING(int, epoll_create1, EMFILE, -1, (int a) noexcept, a)
FAILING(int, epoll_ctl, ENOMEM, -1, (int a, int b, int c, epoll_event* d) noexcept, a, b, c, d)
FAILING(int, pipe2, EMFILE, -1, (int a[2], int b) noexcept, a, b)
FAILING(int, memfd_create, EMFILE, -1, (const char* a, unsigned b) noexcept, a, b)
FAILING(int, ftruncate64, ENOSPC, -1, (int a, off64_t b) noexcept, a, b)
FAILING(int, fstat64, ENOMEM, -1, (int a, struct stat64* b) noexcept, a, b)
FAILING(int, getentropy, EIO, -1, (void* a, size_t b), a, b)
FAILING(int, getifaddrs, ENOMEM, -1, (ifaddrs** a) noexcept, a)
FAILING(void*, mmap64, ENOMEM, MAP_FAILED, (void* a, size_t b, int c, int d, int e, off64_t f) noexcept, a, b, c, d, e, f)
FAILING(FILE*, fopen64, EMFILE, nullptr, (const char* a, const char* b), a, b)
FAILING(int, pthread_create, EAGAIN, EAGAIN, (pthread_t* a, const pthread_attr_t* b, void* (*c)(void*), void* d) noexcept, a, b, c, d)
// clang-format on
// NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
