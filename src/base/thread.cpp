#include "base/thread.hpp"

#include <pthread.h>

#include <csignal>
#include <system_error>

#include "base/error.hpp"

namespace ringlet::core {
namespace {

thread_local bool own_thread = false;

class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

std::thread start_thread(const char* name, std::function<void()> body) {
  const SignalsBlocked inherited;
  try {
    return std::thread([name, body = std::move(body)] {
      own_thread = true;
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    fail_system("start a thread", error.code().value());
  }
}

bool on_own_thread() { return own_thread; }

}  // namespace ringlet::core
