// What all of the driver's entry points share. One mutex guards all state but that of running
// blocks, which is the worker's alone. State is never destroyed, so calls work during exit.
#pragma once

#include <atomic>
#include <bitset>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

#include "stand_in/settings.hpp"
#include "stand_in/stand_in.hpp"

namespace ringlet::stand_in {

template <typename T>
T& immortal() {
  static T* const object = new T;
  return *object;
}

struct Refusal {
  CUresult result;
};

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Refusal{otherwise};
}

template <typename T>
T& out(T* result) {
  require(result != nullptr);
  return *result;
}

using GpuSet = std::bitset<max_gpus>;

// A context of a GPU: its primary one, unless cuCtxCreate made it.
struct Gpu {
  int ordinal = 0;
  int retained = 0;
  GpuSet peers;  // whose ordinary memory this one may use

  CUcontext context() { return reinterpret_cast<CUcontext>(this); }
};

struct Driver {
  enum class Phase { fresh, started, forked };

  std::mutex mutex;
  std::atomic<Phase> phase = Phase::fresh;
  Settings settings;
  std::vector<Gpu> gpus;
  std::list<Gpu> created;
  std::uintptr_t last_handle = 0x1000;
};

inline Driver& driver() { return immortal<Driver>(); }
inline const Settings& settings() { return driver().settings; }

inline thread_local bool in_host_function = false;

// Runs an entry point's body under the mutex. The body returns a result or nothing, or throws one.
template <typename Body>
CUresult entry(const Body& body) {
  if (driver().phase != Driver::Phase::started) return CUDA_ERROR_NOT_INITIALIZED;
  if (in_host_function) return CUDA_ERROR_NOT_PERMITTED;
  const std::lock_guard lock(driver().mutex);
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return CUDA_SUCCESS;
    } else {
      return body();
    }
  } catch (const Refusal& refusal) {
    return refusal.result;
  }
}

Gpu& gpu_at(CUdevice device);
Gpu& current_gpu();
// Unlike a std::thread::id, never reused.
std::uint64_t thread_number();
inline bool can_map(int gpu, int owner) { return gpu == owner || settings().peer_access; }

// The live objects of one kind. A handle is never reused, so a stale one is always refused.
template <typename Handle, typename Object>
class Handles {
 public:
  static Handle add(std::shared_ptr<Object> object) {
    const auto handle = reinterpret_cast<Handle>(driver().last_handle += 16);
    all().emplace(handle, std::move(object));
    return handle;
  }

  static std::shared_ptr<Object> at(Handle handle, CUresult otherwise = CUDA_ERROR_INVALID_HANDLE) {
    const auto found = all().find(handle);
    require(found != all().end(), otherwise);
    return found->second;
  }

  static void remove(Handle handle, CUresult otherwise = CUDA_ERROR_INVALID_HANDLE) {
    require(all().erase(handle) == 1, otherwise);
  }

  static void remove_all_of(const Gpu& gpu) {
    std::erase_if(all(), [&](const auto& item) { return item.second->gpu == &gpu; });
  }

 private:
  static auto& all() { return immortal<std::map<Handle, std::shared_ptr<Object>>>(); }
};

// The parts of resetting a context.
void forget_streams(const Gpu& gpu);
void forget_modules(const Gpu& gpu);
void forget_memory(const Gpu& gpu);

}  // namespace ringlet::stand_in
