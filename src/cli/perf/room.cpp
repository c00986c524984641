#include "cli/perf/room.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/perf/meter.hpp"
#include "topology/limits.hpp"

namespace ringlet::cli {
namespace {

constexpr int buffers_on_gpu = 2;

constinit const driver::Function<std::size_t*, std::size_t*> get_memory_info{"cuMemGetInfo_v2"};

}  // namespace

GpuMemory memory_of(const Gpu& gpu) {
  gpu.enter();
  GpuMemory memory{};
  check_cuda(get_memory_info(&memory.free, &memory.total), "find how much GPU memory is free");
  return memory;
}

std::uint64_t room_on_host(int ranks) {
  return core::available_memory() / Meter::buffer_count / ranks;
}

std::uint64_t room_on_gpu(int ordinal, int ranks) {
  return memory_of(Gpu(ordinal)).free / buffers_on_gpu / ranks;
}

void require_first_size(const PerfOptions& options, std::uint64_t room) {
  if (options.min_bytes + options.margin_bytes() <= room) return;
  core::refuse("a size of {} does not fit in memory, which has {} for each buffer of each rank",
               core::format_bytes(options.min_bytes), core::format_bytes(room));
}

void shorten_to_fit(PerfOptions& options, std::uint64_t room) {
  require_first_size(options, room);
  // A tenth is left for the library's links, and for the rest of the machine.
  const std::uint64_t most = std::max(options.min_bytes, (room - options.margin_bytes()) / 10 * 9);
  if (options.largest_size() <= most) return;
  options.shortened_from = options.largest_size();
  options.max_bytes = most;
  options.max_bytes = options.largest_size();
}

}  // namespace ringlet::cli
