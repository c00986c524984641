// NCCL's types, as far as this library reads them. Programs compile against NVIDIA's own header, so
// only the layouts and the numbers matter here.
#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>

#include "ringlet/detail/cuda_driver.hpp"
#include "ringlet/ringlet.h"

#define NCCL_EXPORT extern "C" __attribute__((visibility("default")))
// Profilers replace a function, and reach the original through this second name.
#define NCCL_TWIN(name) NCCL_EXPORT decltype(name) p##name __attribute__((alias(#name)))

namespace ringlet::nccl {

// Later releases have more, for which PyTorch has no case.
enum class Result : int {
  success,
  cuda_error,
  system_error,
  internal_error,
  invalid_argument,
  invalid_usage,
  remote_error,
  in_progress,
};

using Id = ringlet_id_t;
static_assert(sizeof(Id) == 128);
using driver::Event;
using driver::Stream;

inline constexpr int unset = INT_MIN;
inline constexpr int no_color = -1;
inline constexpr int shrink_abort = 1;

// Starts each struct that grows from release to release.
struct Preamble {
  std::size_t size;
  unsigned magic;
  unsigned version;
};

struct Config {
  Preamble preamble;
  int blocking = unset;
  int cluster_size = unset;
  int least_blocks = unset;  // this and the next two since 2.17
  int most_blocks = unset;
  const char* network = nullptr;
  int split_share = unset;
  int traffic_class = unset;
  const char* name = nullptr;  // since 2.27
};

struct CallConfig {
  Preamble preamble;
  void* extensions = nullptr;
  int block_hints[4] = {};
  const char* algorithms = nullptr;
  int force_algorithms = 0;
  int block_policy = 0;
  std::uint64_t profiler_tag = 0;
  Event launch_event = nullptr;
};

struct EncryptionConfig {
  Preamble preamble;
  int mode = 0;
};

struct Team {
  int size;
  int rank;
  int stride;
};

}  // namespace ringlet::nccl
