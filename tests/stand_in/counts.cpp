#include "stand_in/counts.hpp"

#include <algorithm>
#include <string_view>

#include "stand_in/driver.hpp"

namespace ringlet::stand_in {
namespace {

// How far past a pointer an access still counts as made through it.
constexpr std::uintptr_t reach = 1 << 20;

std::atomic<bool> counting = false;

struct Totals {
  std::mutex mutex;
  std::map<std::string_view, StandInCounts> by_kernel;
};

}  // namespace

bool is_counting() { return counting; }

void BlockCounts::start(std::uint32_t threads) {
  *this = {};
  threads_.resize(threads);
}

void BlockCounts::pass_barrier() {
  ++barriers_;
  std::ranges::fill(threads_, Thread{std::ranges::max(threads_, {}, &Thread::trips).trips});
}

void BlockCounts::load(const void* address, const void* value, std::size_t bytes, Order order) {
  Thread& thread = threads_[running.thread_index];
  const bool depends = std::ranges::any_of(thread.loaded, [&](std::uintptr_t pointer) {
    return reinterpret_cast<std::uintptr_t>(address) - pointer < reach;
  });
  if (depends || !thread.in_trip) thread = {thread.trips + 1, true};
  if (bytes == sizeof(std::uintptr_t) && order == Order::plain)
    std::memcpy(&thread.loaded.emplace_back(), value, bytes);
}

void BlockCounts::fence() {
  ++fences_;
  Thread& thread = threads_[running.thread_index];
  thread = {thread.trips + 1};
}

// Polling again is waiting for the peer, and no new trip.
void BlockCounts::spin() { threads_[running.thread_index].in_trip = true; }

void BlockCounts::end(const char* kernel) {
  auto& totals = immortal<Totals>();
  const std::lock_guard lock(totals.mutex);
  StandInCounts& counts = totals.by_kernel[kernel];
  ++counts.blocks;
  counts.barriers = std::max(counts.barriers, barriers_);
  counts.trips = std::max(counts.trips, std::ranges::max(threads_, {}, &Thread::trips).trips);
  counts.fences += fences_;
  counts.host_accesses += host_accesses_;
}

}  // namespace ringlet::stand_in

using namespace ringlet::stand_in;

void stand_in_count(int on) {
  auto& totals = immortal<Totals>();
  const std::lock_guard lock(totals.mutex);
  if (on != 0) totals.by_kernel.clear();
  counting = on != 0;
}

void stand_in_counts(const char* kernel, StandInCounts* counts) {
  auto& totals = immortal<Totals>();
  const std::lock_guard lock(totals.mutex);
  const auto found = totals.by_kernel.find(kernel);
  *counts = found != totals.by_kernel.end() ? found->second : StandInCounts{};
}
