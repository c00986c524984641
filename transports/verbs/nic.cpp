#include "transports/verbs/nic.hpp"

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
}

Registration Nic::enrol(std::span<std::byte> memory, unsigned access) const {
  Registration made(ibv_reg_mr(domain(), memory.data(), memory.size(), access));
  if (!made) {
    const int reason = errno;
    fail_to_lock("register memory with " + name, memory.size(), reason);
  }
  return made;
}

std::optional<Keys> Nic::heap_keys(std::span<const std::byte> range) {
  RegisteredMemory* memory = services.heap_memory(range);
  if (memory == nullptr) return std::nullopt;
  const Registration* found = memory->handle(this, [&] { return enrol_allocation(memory->range); });
  if (found == nullptr) return std::nullopt;
  return Keys{(*found)->lkey, (*found)->rkey};
}

std::shared_ptr<Registration> Nic::enrol_allocation(std::span<std::byte> allocation) {
  try {
    Registration made = enrol(allocation, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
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
