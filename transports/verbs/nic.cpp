#include "transports/verbs/nic.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/error.hpp"
#include "base/mapping.hpp"
#include "base/text.hpp"

namespace ringlet::core::verbs {

void fail_to_lock(std::string_view action, std::size_t bytes, int error_number) {
  rlimit limit{};
  // A limit of 0 gives EPERM.
  if ((error_number == ENOMEM || error_number == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
    // Pinned memory is what the kernel counts against the limit when it registers more.
    const std::uint64_t held = read_memory_figure("/proc/self/status", "VmPin:").value_or(0);
    if (held + bytes > limit.rlim_cur) {
      fail(RINGLET_ERROR_OUT_OF_MEMORY,
           "cannot {}: that needs {} of locked memory beside the {} in use, but the limit is {} "
           "(raise it with `ulimit -l unlimited`, or Docker's `--ulimit memlock=-1`)",
           action, format_bytes(bytes), format_bytes(held), format_bytes(limit.rlim_cur));
    }
  }
  fail_system(action, error_number);
}

void check(int error_number, const char* action) {
  if (error_number != 0) fail_system(action, error_number);
}

Nic::Nic(ibv_device* device, ModuleServices& given)
    : name(ibv_get_device_name(device)), services(given), context_(ibv_open_device(device)) {
  if (!context_) fail_system("open the device");
  domain_.reset(ibv_alloc_pd(context()));
  if (!domain_) fail_system("allocate a protection domain");
  if (fcntl(context()->async_fd, F_SETFL, O_NONBLOCK) < 0) fail_system("watch the device");
}

bool Nic::is_up(int port) {
  const std::lock_guard lock(mutex_);
  if (Clock::now() >= next_look_) take_events();
  const auto [known, is_new] = up_.try_emplace(port);
  ibv_port_attr attributes{};
  if (is_new) {
    known->second =
        ibv_query_port(context(), port, &attributes) == 0 && attributes.state == IBV_PORT_ACTIVE;
  }
  return known->second;
}

void Nic::take_events() {
  next_look_ = after(0.05);
  for (ibv_async_event event{}; ibv_get_async_event(context(), &event) == 0;) {
    const ibv_event_type type = event.event_type;
    ibv_ack_async_event(&event);
    up_.clear();
    has_changed_ = true;
    // A port that goes down gets its warning from the links that have to move.
    const bool is_fault = type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR ||
                          type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
                          type == IBV_EVENT_QP_ACCESS_ERR;
    services.log(is_fault ? RINGLET_LOG_WARNING : RINGLET_LOG_INFO,
                 fmt::format("{} reports: {}", name, ibv_event_type_str(type)));
  }
}

Registration Nic::enrol(std::span<std::byte> memory, unsigned access) const {
  Registration made(ibv_reg_mr(domain(), memory.data(), memory.size(), access));
  if (!made) {
    const int reason = errno;
    fail_to_lock("register memory with " + name, memory.size(), reason);
  }
  return made;
}

std::optional<Keys> Nic::heap_keys(std::span<const std::byte> range, bool relaxed_ordering) {
  RegisteredMemory* memory = services.heap_memory(range);
  if (memory == nullptr) return std::nullopt;
  // Each ordering has a registration of its own, so the handle's name differs too.
  const void* const name_of_handle = relaxed_ordering ? static_cast<const void*>(&domain_) : this;
  const Registration* found = memory->handle(name_of_handle, [&] {
    return enrol_allocation(memory->range, relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0);
  });
  if (found == nullptr) return std::nullopt;
  return Keys{(*found)->lkey, (*found)->rkey};
}

std::shared_ptr<Registration> Nic::enrol_allocation(std::span<std::byte> allocation,
                                                    unsigned ordering) {
  try {
    Registration made =
        enrol(allocation, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | ordering);
    // libibverbs may have hidden it from children. The heap is a shared mapping, which a fork never
    // copies, so they can have it back.
    madvise(allocation.data(), allocation.size(), MADV_DOFORK);
    return std::make_shared<Registration>(std::move(made));
  } catch (const Error& error) {
    services.log(warned_.exchange(true) ? RINGLET_LOG_INFO : RINGLET_LOG_WARNING,
                 fmt::format("memory from ringlet_mem_alloc will be copied: {}", error.what()));
    return nullptr;
  }
}

// On an older kernel, a write after a fork would move a registered page from under the NIC.
void prepare_for_fork() {
  if (ibv_is_fork_initialized() != IBV_FORK_DISABLED) return;
  // It refuses once another library has registered memory. Links protect their own in any case.
  const int result = ibv_fork_init();
  if (result != EINVAL) check(result, "prepare libibverbs for fork");
}

}  // namespace ringlet::core::verbs
