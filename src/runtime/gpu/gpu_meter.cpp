#include "runtime/gpu/gpu_meter.hpp"

#include <cstdlib>
#include <numeric>

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "base/thread.hpp"

namespace ringlet::core {
namespace {

// The monitor samples the Counters five times less often.
constexpr double tick_seconds = 0.02;
constexpr double answer_seconds = 1;
constexpr std::chrono::microseconds nap(50);

double seconds_of(std::uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

// Counting is no reason to fail the communicator. A driver that has failed fails its next call.
template <typename Action>
bool attempt(Action action) {
  try {
    action();
    return true;
  } catch (...) {
    log(RINGLET_LOG_DEBUG, "could not read the GPU's counters: {}", current_error().what());
    return false;
  }
}

// A program may exit without destroying its communicators, and the driver then takes itself apart.
// Handlers run newest first. So before that, and before the last metrics are written, this one has
// each meter take in the last calls and leave the driver.
struct Exit {
  std::atomic<int> meters{0};        // whose threads may yet call the driver
  std::atomic<Deadline> end{never};  // of the time that they have for it

  static void await_meters() {
    Exit& self = per_process<Exit>();
    self.end = after(answer_seconds);
    while (self.meters > 0 && Clock::now() < after(5 * tick_seconds, self.end))
      std::this_thread::sleep_for(nap);
  }
};

}  // namespace

GpuMeter::GpuMeter(const Services& services, Device& device, bool kernels_end_in_order)
    : services_(services),
      device_(device),
      kernels_end_in_order_(kernels_end_in_order),
      bytes_(sizeof(DeviceCounters) + services.roster.size() * sizeof(std::uint64_t)),
      memory_(device.allocate(bytes_, Sharing::none)),
      copy_(PinnedPool::of(device).take_buffer(bytes_)),
      waits_(services.roster.size()) {
  if (services.trace != nullptr) trace_.emplace(services, device);
  [[maybe_unused]] static const int hooked = std::atexit(Exit::await_meters);
  Exit& exit = per_process<Exit>();
  thread_ = start_thread("ringlet-meter", [this] { run(); });
  ++exit.meters;
}

void GpuMeter::describe(std::span<const Call* const> calls, Monitoring& monitoring) {
  monitoring.counters = reinterpret_cast<DeviceCounters*>(memory_->data);
  monitoring.calls = calls.size();
  for (const Call* call : calls) monitoring.bytes += call->bytes(services_.roster.size());
  const auto is_receive = [](const Call* call) {
    return call->signature.collective == Collective::recv;
  };
  const std::uint64_t launched = launched_calls_ += calls.size();
  if (std::ranges::any_of(calls, is_receive)) calls_up_to_last_receive_ = launched;
}

void GpuMeter::run() {
  Exit& exit = per_process<Exit>();
  std::unique_lock lock(mutex_);
  while (!stopping_.wait_until(lock, after(tick_seconds), [&] { return is_stopped_; })) {
    const Deadline end = exit.end;
    if (Clock::now() < end) take_in(end == never ? after(tick_seconds) : end);
    if (end != never) break;
  }
  --exit.meters;
  // A sanitizer would report a thread that has ended, and that nobody joins, as a leak.
  stopping_.wait(lock, [&] { return is_stopped_; });
}

void GpuMeter::update() {
  const Deadline deadline = after(answer_seconds);
  const std::lock_guard lock(mutex_);
  if (!is_stopped_) take_in(deadline);
}

void GpuMeter::stop() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(is_stopped_, true)) return;
    // The copy may be queued behind another communicator's kernel, which may wait for this thread.
    take_in(after(answer_seconds));
    attempt([&] {
      if (copied_) PinnedPool::of(device_).keep_until(copied_, copy_);
    });
    trace_.reset();
  }
  stopping_.notify_all();
  thread_.join();
}

void GpuMeter::take_in(Deadline deadline) {
  const bool has_failed = !attempt([&] {
    // A copy may catch a kernel halfway through updating its counters. So after the first copy that
    // shows every launched call, one more is taken.
    const bool was_running = std::exchange(is_running_, counted_.calls != launched_calls_);
    if (finish_copy(deadline) && (has_captured_ || is_running_ || was_running)) {
      copied_ = device_.start_read(copy_->host, memory_->data, bytes_);
      finish_copy(deadline);
    }
  });
  if (has_failed) copied_.reset();
  if (trace_) attempt([&] { trace_->write(); });
}

// False if a copy is still under way.
bool GpuMeter::finish_copy(Deadline deadline) {
  if (!copied_) return true;
  for (auto pause = nap; !copied_->done(); pause = std::min(2 * pause, 20 * nap)) {
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(pause);
  }
  copied_.reset();
  const auto* counters = reinterpret_cast<const DeviceCounters*>(copy_->host);
  count(*counters, {reinterpret_cast<const std::uint64_t*>(counters + 1), waits_.size()});
  return true;
}

void GpuMeter::count(const DeviceCounters& counters, std::span<const std::uint64_t> waits) {
  // Moves `given` up to `total`, and gives the difference.
  const auto advance = [](std::uint64_t& given, std::uint64_t total) {
    return total > given ? total - std::exchange(given, total) : 0;
  };
  std::vector<std::uint64_t> new_waits(waits.size());
  std::ranges::transform(waits_, waits, new_waits.begin(), advance);
  const std::uint64_t newly_waited = std::reduce(new_waits.begin(), new_waits.end());
  waited_ += newly_waited;
  // A kernel counts its time when it ends. Until then it has run for at least as long as it waited.
  const bool one_has_ended = advance(counted_.nanoseconds, counters.nanoseconds) > 0;
  in_running_kernel_ = one_has_ended ? 0 : in_running_kernel_ + newly_waited;
  const std::uint64_t in_calls = std::max(counted_.nanoseconds + in_running_kernel_, waited_);
  // The time comes first, so that no reader finds more waiting than time in calls.
  services_.counters.add_gpu_calls(advance(counted_.calls, counters.calls),
                                   advance(counted_.bytes, counters.bytes),
                                   seconds_of(advance(in_calls_, in_calls)));
  // While a receive may be pending, any wait may be that of one which was posted early.
  const bool may_be_message = calls_up_to_last_receive_ > ended_calls_;
  if (!has_captured_ && (kernels_end_in_order_ || counted_.calls == launched_calls_))
    ended_calls_ = counted_.calls;
  for (int peer = 0; peer < std::ssize(new_waits); ++peer) {
    if (new_waits[peer] > 0)
      services_.counters.add_gpu_wait(peer, seconds_of(new_waits[peer]), may_be_message);
  }
  std::optional<Counters::Wait> wait;
  if (newly_waited > 0 && !one_has_ended && !may_be_message) {
    wait = {static_cast<int>(std::ranges::max_element(new_waits) - new_waits.begin()),
            seconds_of(in_running_kernel_), Counters::Wait::In::kernel};
  }
  services_.counters.set_gpu_wait(wait);
}

}  // namespace ringlet::core
