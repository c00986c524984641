// A thread that stands in for a peer's kernel where the two cannot share memory. It moves frames
// between a wire's rings, in pinned host memory, and a Link.
//
// A kernel cannot wake it, so it polls from each launch or replay until the rank's kernels have all
// ended. After that it naps for longer and longer, up to a millisecond.
#pragma once

#include <functional>
#include <list>
#include <thread>

#include "base/device.hpp"
#include "base/mapping.hpp"
#include "base/ring.hpp"
#include "control/error_state.hpp"
#include "transports/link.hpp"
#include "transports/registered_memory.hpp"

namespace ringlet::core {

class Bridge {
 public:
  // The kernel receives on `inbound` and sends on `outbound`. With GPUDirect the payloads are in
  // `direct`, which must be attached to the link: first the inbound slots, then the outbound. The
  // headers and counters stay in the rings, where the proxy can poll them.
  Bridge(int peer, std::unique_ptr<Link> link, Ring& inbound, Ring& outbound,
         std::size_t piece_bytes, std::unique_ptr<RegisteredMemory> direct)
      : peer(peer),
        direct_(std::move(direct)),
        link_(std::move(link)),
        inbound_(inbound),
        outbound_(outbound),
        piece_bytes_(piece_bytes) {}

  const int peer;

  // Says whether it did anything.
  bool pass();
  // Whether nothing that the kernel has sent is left to deliver, or can be.
  bool drained() const { return closed_ || (returned_ == taken_ && !next_header()); }
  // As arm last found it.
  bool closed() const { return closed_; }
  pollfd arm();
  void disarm(short found) {
    if (!closed_) link_->disarm(found);
  }

 private:
  std::optional<SlotHeader> next_header() const;
  // For the next frame, or for one that many later.
  bool inbound_has_room(std::uint32_t ahead = 0) const;
  bool send();
  bool receive();
  std::byte* slot(Ring& ring, std::uint32_t number) const {
    auto* slots = reinterpret_cast<std::byte*>(&ring + 1);
    if (direct_)
      slots = direct_->range.data() + (&ring == &inbound_ ? 0 : ring_slots * piece_bytes_);
    return slots + Ring::slot_offset(number, piece_bytes_);
  }
  void land(const Frame& frame, std::byte* place);

  std::unique_ptr<RegisteredMemory> direct_;
  std::unique_ptr<Link> link_;
  Ring& inbound_;
  Ring& outbound_;
  std::size_t piece_bytes_;
  std::uint32_t taken_ = 0;  // frames given to the link, and how many of them it is done with
  std::uint32_t returned_ = 0;
  Ticket tickets_[ring_slots] = {};
  std::uint32_t delivered_ = 0;
  bool closed_ = false;
  bool withdrawn_ = false;  // the peer has failed, so nothing more of its is delivered
};

// What the proxy needs of its rank. Both are called on the proxy's threads.
struct ProxyHooks {
  std::function<bool()> kernels_have_ended;
  std::function<void(int peer)> link_closed;
};

class Proxy {
 public:
  Proxy(ErrorState& errors, ProxyHooks hooks, double drain_seconds);
  // Delivers what the kernels have sent, unless the communicator fails or the time runs out.
  ~Proxy();

  void add(Bridge bridge);
  // From any thread, once a kernel or a replay has been queued.
  void rouse();

 private:
  void run();
  void follow_kernels();
  bool expects_kernel() const { return ended_ != launched_; }
  void stop();
  void nap(std::list<Bridge>& bridges, double seconds);

  ErrorState& errors_;
  ProxyHooks hooks_;
  double drain_seconds_;
  Doorbell doorbell_;
  std::mutex mutex_;
  std::list<Bridge> added_;
  Deadline stop_by_ = never;
  std::atomic<bool> napping_{false};
  // Calls of rouse, and how many of them stand for kernels that have ended.
  std::atomic<std::uint32_t> launched_{0};
  std::atomic<std::uint32_t> ended_{0};
  std::atomic<bool> stopping_{false};
  std::thread thread_;
  std::thread follower_;
};

}  // namespace ringlet::core
