#include "runtime/gpu/gpus.hpp"

#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/module.hpp"

namespace ringlet::core {
namespace {

struct Process {
  Process() {
    try {
      gpus = static_cast<Gpus*>(load_module("cuda"));
    } catch (...) {
      reason = current_error().what();
    }
  }

  Gpus* gpus = nullptr;
  std::string reason;
  std::mutex mutex;
  std::map<void*, DeviceMemoryPtr> allocations;
};

// Never destroyed: the driver may go first.
Process& process() {
  static Process& instance = *new Process;
  return instance;
}

}  // namespace

Gpus* find_gpus() { return process().gpus; }

Gpus& require_gpus() {
  if (find_gpus() == nullptr)
    fail(RINGLET_ERROR_INVALID_USAGE, "GPU memory cannot be used: {}", process().reason);
  return *find_gpus();
}

void* gpu_allocate(int ordinal, std::size_t bytes) {
  if (bytes > PTRDIFF_MAX)
    fail(RINGLET_ERROR_OUT_OF_MEMORY, "bytes is {}, which no GPU has", bytes);
  Device& device = require_gpus().open(ordinal);
  if (bytes == 0) return nullptr;
  DeviceMemoryPtr memory;
  try {
    memory = device.allocate(bytes, Sharing::descriptor);
  } catch (const Error&) {
    memory = device.allocate(bytes, Sharing::handle);
  }
  const std::lock_guard lock(process().mutex);
  return process().allocations.emplace(memory->data, memory).first->first;
}

bool gpu_free(void* memory) {
  std::unique_lock lock(process().mutex);
  const auto found = process().allocations.extract(memory);
  lock.unlock();  // freeing may wait for the GPU
  return !found.empty();
}

}  // namespace ringlet::core
