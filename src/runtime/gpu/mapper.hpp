// Has peers on this host map GPU memory that this rank registers alone, and maps theirs.
//
// It works on a thread of its own, so that no rank waits for another, and no caller waits for the
// driver. A peer takes part from its own first offer. Until it has mapped a region, or if anything
// fails, kernels send it that region's data through the rings.
#pragma once

#include <atomic>
#include <map>
#include <thread>

#include "runtime/gpu/handshakes.hpp"

namespace ringlet::core {

class Mapper {
 public:
  struct Offer {
    std::span<std::byte> range;
    // By peer: where its GPU sees the range, or 0. Null until one does. A table that kernels may
    // read never changes, so each peer's answer gives a new one.
    std::atomic<const std::uint64_t*> seen_at{nullptr};

    // The mapper's.
    std::uint64_t number = 0;
    std::vector<std::uint64_t> addresses;
    DeviceMemoryPtr tables;
    std::size_t tables_used = 0;
  };

  Mapper(const Roster& roster, ConnectionBroker& connections, Device& device,
         const Settings& settings);
  // Only once no kernel runs.
  ~Mapper();

  // One thread at a time may call these two.
  std::shared_ptr<Offer> offer(std::span<std::byte> range);
  // Only once no kernel uses the range.
  void revoke(const Offer& offer);

 private:
  Task<Handshake> meet(int peer, Topic topic);
  Task<> lend_to(int peer, Topic topic);
  Task<> lend(Handshake& handshake, int peer, std::shared_ptr<Offer> offer);
  Task<> borrow_from(int peer, Topic topic);
  void publish(Offer& offer, int peer, std::uint64_t address);
  void note_staging(int peer) const;

  const int rank_;
  const int ranks_;
  std::vector<int> peers_;
  ConnectionBroker& connections_;
  Device& device_;
  const Settings& settings_;
  std::uint64_t offered_ = 0;
  // These two are the thread's. The second is by lender and number.
  std::map<std::uint64_t, std::shared_ptr<Offer>> offers_;
  std::map<std::pair<int, std::uint64_t>, DeviceMemoryPtr> borrowed_;
  Reactor reactor_;
  std::thread thread_;
};

}  // namespace ringlet::core
