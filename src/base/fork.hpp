// Protects against fork(). A child must not keep Ringlet's sockets open, or peers would not see its
// parent die. Nor may it use an inherited communicator, whose shared memory its parent still uses.
#pragma once

#include <atomic>
#include <cstdint>

namespace ringlet::core {

// Installs a fork handler. In a child, it points every Descriptor at /dev/null and increments
// fork_count, by which an inherited object can tell that it is in a child.
void guard_against_forks();
extern std::atomic<std::uint32_t> fork_count;

// The flag that marks a descriptor for the fork handler, or null for a number beyond the table. A
// Descriptor keeps the pointer, because it may be closed in a module, which has a table of its own.
std::atomic<bool>* mark_of(int descriptor);

}  // namespace ringlet::core
