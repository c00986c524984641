// The seam between the library and a transport that is a module. A module has its own copy of every
// global of the static libraries, so it reaches the log and the heap only through ModuleServices.
#pragma once

#include "ringlet/ringlet.h"
#include "transports/shm/heap.hpp"
#include "transports/transport.hpp"

namespace ringlet::core {

// From any thread.
class ModuleServices {
 public:
  virtual ~ModuleServices() = default;
  virtual void log(ringlet_log_level_t level, std::string message) = 0;
  // The allocation of ringlet_mem_alloc's that holds all of the range, if it is still shared.
  virtual RegisteredMemory* heap_memory(std::span<const std::byte> range) = 0;
};

// Makes links, for any number of ranks and threads at once. It is never destroyed.
class Provider {
 public:
  virtual ~Provider() = default;
  virtual Task<std::unique_ptr<Link>> establish(Reactor& reactor, Connection connection,
                                                LinkTerms terms) = 0;
};

// What the module's entry point gives. One thread at a time uses it.
class TransportModule {
 public:
  virtual ~TransportModule() = default;
  // For ranks that run where the calling thread does. Throws with the reason if it cannot work:
  // RINGLET_ERROR_INVALID_ARGUMENT if the settings are to blame, and RINGLET_ERROR_OUT_OF_MEMORY if
  // a limit is.
  virtual std::unique_ptr<Provider> open(const Settings& settings, ModuleServices& services) = 0;
};

}  // namespace ringlet::core
