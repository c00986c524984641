#include "runtime/gpu/proxy.hpp"

#include <sched.h>

#include <algorithm>

#include "base/thread.hpp"
#include "net/wire.hpp"

namespace ringlet::core {
namespace {

using HeaderWords = std::array<std::uint32_t, header_words>;

constexpr double awake_seconds = 200e-6;
constexpr double longest_nap = 1e-3;

}  // namespace

std::optional<SlotHeader> Bridge::next_header() const {
  const std::uint32_t number = taken_ + 1;
  HeaderWords words;
  for (std::uint32_t i = 0; i < header_words; ++i) {
    // Acquires the payload, which the kernel's store of this word released.
    const std::uint64_t word =
        std::atomic_ref(outbound_.headers[number % ring_slots][i]).load(std::memory_order_acquire);
    if (word >> 32 != number) return std::nullopt;
    words[i] = static_cast<std::uint32_t>(word);
  }
  return std::bit_cast<SlotHeader>(words);
}

bool Bridge::inbound_has_room(std::uint32_t ahead) const {
  return reached(std::atomic_ref(outbound_.released).load(std::memory_order_acquire),
                 delivered_ + 1 + ahead - ring_slots);
}

bool Bridge::pass() {
  bool moved = send();
  while (returned_ != taken_ && link_->returned(tickets_[(returned_ + 1) % ring_slots])) {
    std::atomic_ref(inbound_.released).store(++returned_, std::memory_order_release);
    moved = true;
  }
  try {
    return receive() || moved;
  } catch (...) {
    rethrow_from(peer);
  }
}

bool Bridge::send() {
  const std::optional<SlotHeader> header = next_header();
  if (!header || !link_->has_room(header->bytes)) return false;
  const std::byte* payload = slot(outbound_, ++taken_);
  const FrameHeader frame{header->signature, header->word,
                          static_cast<std::uint32_t>(header->bytes)};
  if (std::byte* place = link_->begin_send({frame, payload, true}))
    std::copy_n(payload, frame.bytes, place);
  tickets_[taken_ % ring_slots] = link_->end_send();
  return true;
}

bool Bridge::receive() {
  if (withdrawn_ || !inbound_has_room()) return false;
  const std::uint32_t number = delivered_ + 1;
  std::byte* place = slot(inbound_, number);
  const Frame* frame = link_->receive({place, piece_bytes_});
  for (std::uint32_t ahead = 1; direct_ && ahead < ring_slots && inbound_has_room(ahead); ++ahead)
    link_->remote_access()->prefetch(ahead, {slot(inbound_, number + ahead), piece_bytes_});
  if (frame == nullptr) return false;
  const SlotHeader header{frame->header.signature, frame->header.word, 0, frame->header.bytes};
  Reader::require(header.bytes <= piece_bytes_);
  if (header.bytes > 0) land(*frame, place);
  withdrawn_ = !link_->release();
  if (withdrawn_) return false;
  const auto words = std::bit_cast<HeaderWords>(header);
  for (std::uint32_t i = 0; i < header_words; ++i) {
    std::atomic_ref(inbound_.headers[number % ring_slots][i])
        .store(flagged(number, words[i]), std::memory_order_release);
  }
  delivered_ = number;
  return true;
}

void Bridge::land(const Frame& frame, std::byte* place) {
  if (frame.payload == place) {
    // The header takes another way to the kernel, and could overtake the payload.
    if (direct_) direct_->device->flush_nic_writes();
  } else if (direct_) {
    direct_->device->write(place, frame.payload, frame.header.bytes);
  } else {
    std::copy_n(frame.payload, frame.header.bytes, place);
  }
}

pollfd Bridge::arm() {
  const unsigned interests =
      (inbound_has_room() ? wants_frame : 0U) | (drained() ? 0U : wants_room);
  const std::optional<pollfd> target = withdrawn_ ? std::nullopt : link_->arm(interests);
  closed_ = !target;
  return target.value_or(pollfd{-1, 0, 0});
}

Proxy::Proxy(ErrorState& errors, ProxyHooks hooks, double drain_seconds)
    : errors_(errors), hooks_(std::move(hooks)), drain_seconds_(drain_seconds) {
  const auto start = [this](const char* name, void (Proxy::*work)()) {
    return start_thread(name, [this, work] {
      try {
        (this->*work)();
      } catch (...) {
        errors_.fail_here(current_error());
      }
    });
  };
  thread_ = start("ringlet-proxy", &Proxy::run);
  try {
    follower_ = start("ringlet-kernels", &Proxy::follow_kernels);
  } catch (...) {
    stop();
    throw;
  }
}

Proxy::~Proxy() {
  stop();
  follower_.join();
}

void Proxy::stop() {
  {
    const std::lock_guard lock(mutex_);
    stop_by_ = after(drain_seconds_);
  }
  stopping_ = true;
  rouse();
  thread_.join();
}

void Proxy::add(Bridge bridge) {
  const std::lock_guard lock(mutex_);
  added_.push_back(std::move(bridge));
}

// This and nap each store and then load, so either this rings or the proxy does not sleep.
void Proxy::rouse() {
  ++launched_;
  launched_.notify_one();
  if (napping_) doorbell_.ring();
}

// It has a thread of its own because the driver may block it behind another thread's cuMemFree,
// which waits for a kernel, which waits for the proxy.
void Proxy::follow_kernels() {
  while (true) {
    const std::uint32_t launched = launched_;
    if (stopping_) return;
    if (launched == ended_) {
      launched_.wait(launched);
    } else if (hooks_.kernels_have_ended()) {
      ended_ = launched;
    } else {
      sleep_on({}, after(longest_nap));
    }
  }
}

void Proxy::run() {
  std::list<Bridge> bridges;
  Deadline last_work = Clock::now();
  while (!errors_.failed()) {
    std::unique_lock lock(mutex_);
    bridges.splice(bridges.end(), added_);
    const Deadline stop_by = stop_by_;
    lock.unlock();

    bool moved = false;
    for (Bridge& bridge : bridges) moved |= bridge.pass();
    const Deadline now = Clock::now();
    if (stop_by != never && (now >= stop_by || std::ranges::all_of(bridges, &Bridge::drained)))
      return;
    if (moved) last_work = now;
    const double idle = std::chrono::duration<double>(now - last_work).count();
    if (idle >= awake_seconds) nap(bridges, std::min(idle / 8, longest_nap));
    if (!moved) sched_yield();
  }
}

// A frame that comes between the last pass and the arming waits for the end of the nap, no longer.
// While a kernel is expected the nap takes no time, and only finds the links that have closed.
void Proxy::nap(std::list<Bridge>& bridges, double seconds) {
  std::vector<pollfd> targets{doorbell_.watch()};
  for (Bridge& bridge : bridges) {
    targets.push_back(bridge.arm());
    if (bridge.closed()) hooks_.link_closed(bridge.peer);
  }
  napping_ = true;
  sleep_on(targets, after(expects_kernel() && !stopping_ ? 0 : seconds));
  napping_ = false;
  auto target = targets.begin();
  for (Bridge& bridge : bridges) bridge.disarm((++target)->revents);
  if (targets[0].revents != 0) doorbell_.clear();
}

}  // namespace ringlet::core
