// An opened RDMA device, the memory that is registered with it, and the type that owns each verbs
// object.
#pragma once

#include <infiniband/verbs.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "transports/provider.hpp"

namespace ringlet::core::verbs {

// A forked child shares the kernel's object with its parent, so only its maker destroys it.
template <typename T, int (*destroy)(T*)>
struct Destroyer {
  pid_t maker = getpid();
  void operator()(T* object) const {
    if (getpid() == maker) destroy(object);
  }
};
template <typename T, int (*destroy)(T*)>
using Owned = std::unique_ptr<T, Destroyer<T, destroy>>;

using Registration = Owned<ibv_mr, ibv_dereg_mr>;

// For a call that gives null and sets errno. It would have locked `bytes` of memory.
[[noreturn]] void fail_to_lock(std::string_view action, std::size_t bytes,
                               int error_number = errno);
// For a call that gives an error number.
void check(int error_number, const char* action);

// By which a request names registered memory, here and at the peer.
struct Keys {
  std::uint32_t local = 0;
  std::uint32_t remote = 0;
};

// Any thread may use it.
class Nic {
 public:
  Nic(ibv_device* device, ModuleServices& given);

  const std::string name;
  ModuleServices& services;

  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }

  Registration enrol(std::span<std::byte> memory, unsigned access) const;
  // If the range is in ringlet_mem_alloc's heap. Its allocation is registered on first use, for the
  // peer to read and never to write, and owns that registration. No other memory of the caller's is
  // ever registered, because nothing would tell of its release.
  std::optional<Keys> heap_keys(std::span<const std::byte> range, bool relaxed_ordering);

  // Also takes in the device's asynchronous events, and logs them. Cheap enough to ask often.
  bool is_up(int port);
  // Whether any port's state or addresses have changed since the device was opened.
  bool has_changed() const { return has_changed_; }

 private:
  std::shared_ptr<Registration> enrol_allocation(std::span<std::byte> allocation,
                                                 unsigned ordering);
  void take_events();

  Owned<ibv_context, ibv_close_device> context_;
  Owned<ibv_pd, ibv_dealloc_pd> domain_;
  std::atomic<bool> warned_{false};
  std::atomic<bool> has_changed_{false};
  std::mutex mutex_;
  Deadline next_look_;
  std::map<int, bool> up_;  // by port, since the last event
};

// Before any device is opened.
void prepare_for_fork();

}  // namespace ringlet::core::verbs
