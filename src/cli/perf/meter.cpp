#include "cli/perf/meter.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/mapping.hpp"
#include "base/text.hpp"

namespace ringlet::cli {
namespace {

static_assert(std::endian::native == std::endian::little,
              "an element is the low bytes of its bits");

constexpr int most_samples = 100'000;

std::uint64_t load(const std::byte* elements, std::size_t index, std::size_t size) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, elements + index * size, size);
  return bits;
}

// With a constant size, each store is one instruction.
template <std::size_t size, typename Generator>
void fill_sized(std::byte* elements, std::size_t count, const Generator& element) {
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t bits = element(i);
    std::memcpy(elements + i * size, &bits, size);
  }
}

template <typename Generator>
void fill(std::byte* elements, std::size_t count, std::size_t size, const Generator& element) {
  const std::size_t first = std::min(count, Pattern::period);
  if (size == 1) fill_sized<1>(elements, first, element);
  if (size == 2) fill_sized<2>(elements, first, element);
  if (size == 4) fill_sized<4>(elements, first, element);
  if (size == 8) fill_sized<8>(elements, first, element);
  for (std::size_t done = first; done < count; done += first)
    std::memcpy(elements + done * size, elements, std::min(first, count - done) * size);
}

double average_of(const std::vector<double>& times, Average average) {
  const double averages[] = {
      times[0], std::reduce(times.begin(), times.end()) / static_cast<double>(times.size()),
      std::ranges::min(times), std::ranges::max(times)};
  return averages[static_cast<int>(average)];
}

}  // namespace

GpuBuffers::GpuBuffers(int ordinal, const PerfOptions& options)
    : gpu(ordinal),
      bytes(std::max<std::size_t>(options.buffer_bytes(), 1)),
      input(gpu.allocate(bytes, options.mappable)),
      output(gpu.allocate(bytes, options.mappable)) {}

Meter::Buffer Meter::allocate(std::size_t bytes, bool mappable) {
  bytes = core::round_up(std::max<std::size_t>(bytes, 1), core::page_size());
  if (mappable) {
    void* memory = nullptr;
    check(ringlet_mem_alloc(bytes, &memory));
    return {static_cast<std::byte*>(memory), [](void* owned) { ringlet_mem_free(owned); }};
  }
  Buffer buffer(static_cast<std::byte*>(std::aligned_alloc(core::page_size(), bytes)), std::free);
  if (!buffer) core::fail_system("allocate " + core::format_bytes(bytes), ENOMEM);
  return buffer;
}

Meter::Meter(const Job& world, const Job& group, const PerfOptions& options,
             const GpuBuffers* on_gpu)
    : world_(world),
      job_(group),
      counts_(world.collect(group.size())[0] == group.size()),
      options_(options),
      on_gpu_(on_gpu),
      input_(allocate(options.buffer_bytes(), options.mappable && on_gpu == nullptr)),
      output_(allocate(options.buffer_bytes(), options.mappable && on_gpu == nullptr)),
      expected_(allocate(options.largest_size(), false)) {
  if (on_gpu == nullptr || !options.mappable) return;
  for (std::byte* memory : {on_gpu->input.get(), on_gpu->output.get()})
    check(ringlet_comm_register(group.comm(), memory, on_gpu->bytes));
}

void Meter::deregister() const {
  if (on_gpu_ == nullptr || !options_.mappable) return;
  for (std::byte* memory : {on_gpu_->input.get(), on_gpu_->output.get()})
    check(ringlet_comm_deregister(job_.comm(), memory));
}

Meter::Places Meter::places(const Call& call, bool in_place, std::byte* input,
                            std::byte* output) const {
  const std::size_t size = size_of(call.series.type);
  input += options_.unalign * size;
  output += options_.unalign * size;
  if (!in_place) return {input, output, nullptr};
  return {output + call.input_offset * size, output + call.output_offset * size, input};
}

void Meter::issue(const Call& call, const Places& places, int calls) const {
  const Gpu* gpu = on_gpu_ != nullptr ? &on_gpu_->gpu : nullptr;
  if (calls > 1) check(ringlet_group_start());
  for (int i = 0; i < calls; ++i) call.run(job_, gpu, places.input, places.output, places.spare);
  if (calls > 1) check(ringlet_group_end(nullptr));
}

void Meter::iterate(const Call& call, const Places& places, int iterations) const {
  for (int i = 0; i < iterations; ++i) {
    issue(call, places, options_.grouped);
    if (options_.blocking) finish();
  }
}

void Meter::finish() const {
  if (on_gpu_ == nullptr) return;
  on_gpu_->gpu.finish();
  check(ringlet_comm_check(job_.comm()));
}

Meter::Times Meter::time_iterations(const Call& call, const Places& places) const {
  std::function<void()> once = [&] { iterate(call, places, options_.iterations); };
  if (options_.replays > 0) once = on_gpu_->gpu.capture(once);
  const int times = std::max(options_.replays, 1);
  world_.barrier();
  if (&world_ != &job_) job_.barrier();  // its ranks may leave the first barrier far apart
  const core::Clock::time_point start = core::Clock::now();
  for (int i = 0; i < times; ++i) once();
  const double cpu_seconds = core::seconds_since(start);
  finish();
  const double seconds = core::seconds_since(start);
  // Dropping a graph may wait for other ranks' kernels on this GPU.
  world_.barrier();
  const double calls = static_cast<double>(times) * options_.iterations * options_.grouped;
  return {seconds / calls, cpu_seconds / calls};
}

// A separate pass, because reading the clock and waiting for the GPU would slow the timed loop.
void Meter::find_percentiles(const Call& call, const Places& places,
                             Measurement& measurement) const {
  std::vector<double> own(std::min(options_.iterations, most_samples));
  for (double& seconds : own) {
    const core::Clock::time_point start = core::Clock::now();
    issue(call, places, options_.grouped);
    finish();
    seconds = counts_ ? core::seconds_since(start) / options_.grouped : 0;
  }
  const bool is_message = call.series.collective == core::Collective::send;
  measurement.algorithm = is_message ? "none" : ringlet_comm_algorithm(job_.comm());
  std::vector<double> slowest(own.size());
  check(ringlet_reduce(world_.comm(), own.data(), slowest.data(), own.size(), RINGLET_FLOAT64,
                       RINGLET_MAX, 0, nullptr, nullptr));
  std::ranges::sort(slowest);
  measurement.median = slowest[(slowest.size() - 1) / 2];
  measurement.tail = slowest[core::divide_up(slowest.size() * 99, 100) - 1];
}

void Meter::prepare(const Call& call, const Pattern& pattern, std::byte* input, std::byte* output) {
  const std::size_t size = size_of(call.series.type);
  for (const Origin& origin : call.origins) {
    fill(expected_.get() + origin.output_offset * size, origin.count, size, [&](std::size_t i) {
      const std::size_t index = origin.input_offset + i;
      return origin.rank == Origin::all_ranks ? pattern.reduced(index)
                                              : pattern.input(origin.rank, index);
    });
  }
  // No fixed poison is wrong for every element; the complement of the right answer is.
  std::transform(expected_.get(), expected_.get() + call.output_count * size, output,
                 [](std::byte right) { return ~right; });
  fill(input, call.input_count, size, [&](std::size_t i) { return pattern.input(call.rank, i); });
}

std::uint64_t Meter::count_wrong(const Call& call, const Pattern& pattern, const std::byte* output,
                                 WireError& error) const {
  const std::size_t size = size_of(call.series.type);
  std::uint64_t wrong = 0;
  if (const ringlet_wire_t wire = call.wire(job_); wire != RINGLET_WIRE_EXACT) {
    const WireJudge judge(call, pattern, wire);
    for (std::size_t i = 0; i < call.output_count; ++i) {
      if (!judge.accepts(load(output, i, size), load(expected_.get(), i, size), error)) ++wrong;
    }
    return wrong;
  }
  if (std::memcmp(output, expected_.get(), call.output_count * size) == 0) return 0;
  for (const Origin& origin : call.origins) {
    for (std::size_t i = 0; i < origin.count; ++i) {
      const std::uint64_t bits = load(output, origin.output_offset + i, size);
      if (bits == load(expected_.get(), origin.output_offset + i, size)) continue;
      if (!pattern.tolerates(origin.input_offset + i, bits)) ++wrong;
    }
  }
  return wrong;
}

Measurement Meter::measure(const Call& call, bool in_place) {
  const std::size_t size = size_of(call.series.type);
  const Places host = places(call, in_place, input_.get(), output_.get());
  const Places used = on_gpu_ != nullptr
                          ? places(call, in_place, on_gpu_->input.get(), on_gpu_->output.get())
                          : host;

  struct {
    Times times;
    std::uint64_t wrong;
    WireError error;
    std::uint64_t counts;
  } own{.counts = counts_};

  // The checks come first: they also touch the buffers' pages, which must not be timed.
  const int checks = call.series.collective == core::Collective::barrier ? 0 : options_.checks;
  for (int round = 0; round < std::max(checks, 1); ++round) {
    const Pattern pattern(call.series, call.ranks, ++seed_);
    prepare(call, pattern, host.input, host.output);
    if (on_gpu_ != nullptr) {
      on_gpu_->gpu.upload(used.output, host.output, call.output_count * size);
      on_gpu_->gpu.upload(used.input, host.input, call.input_count * size);
    }
    if (checks == 0) break;
    issue(call, used, 1);
    finish();
    if (on_gpu_ != nullptr)
      on_gpu_->gpu.download(host.output, used.output, call.output_count * size);
    own.wrong += count_wrong(call, pattern, host.output, own.error);
  }

  Measurement measurement;
  measurement.wire = call.wire(job_);
  iterate(call, used, options_.warmups);
  finish();
  own.times = time_iterations(call, used);
  find_percentiles(call, used, measurement);

  std::uint64_t wrong = 0;
  std::vector<double> times;
  std::vector<double> cpu_times;
  for (const auto& rank : world_.collect(own)) {
    wrong += rank.wrong;
    measurement.error.add(rank.error);
    if (rank.counts == 0 && !times.empty()) continue;
    times.push_back(rank.times.seconds);
    cpu_times.push_back(rank.times.cpu_seconds);
  }
  measurement.seconds = average_of(times, options_.average);
  measurement.cpu_seconds = average_of(cpu_times, options_.average);
  // A library that gives wrong results may also have lost this rank's count of them.
  if (checks > 0) measurement.wrong = std::max(wrong, own.wrong);
  return measurement;
}

}  // namespace ringlet::cli
