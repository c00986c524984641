// The caller's GPU memory that peers on this host have mapped, and so can read with no staging.
#pragma once

#include "runtime/gpu/mapper.hpp"
#include "transports/cuda_ipc/pinned_pool.hpp"
#include "transports/registered_memory.hpp"

namespace ringlet::core {

class Registry {
 public:
  Registry(const Services& services, ConnectionBroker& connections, Device& device,
           const Settings& settings)
      : services_(services), connections_(connections), device_(device), settings_(settings) {}
  ~Registry();

  // Blocks until every peer on this host has added one too. A peer that cannot map the memory is no
  // error: it is sent its data.
  void add(std::byte* memory, std::size_t bytes);
  // Returns at once. Peers map the memory in the background.
  void offer(std::byte* memory, std::size_t bytes);
  bool contains(const std::byte* memory) { return find(memory) != regions_.end(); }
  // Registrations count from 1, alike on all ranks. An offer has 0.
  int number_of(const std::byte* memory) { return mappings_of(*find(memory)).number; }
  // Also lets go of what the peers registered together with it.
  void remove(const std::byte* memory);
  // Keeps those mappings, since the peers go on lending.
  void withdraw(const std::byte* memory);
  // Has peers unmap the offers that have been withdrawn. Only while no kernel runs.
  void revoke_withdrawn();

  // Fills in `seen_at` and `registered_offset`, if all `bytes` of the buffer are registered.
  void describe(DeviceBuffer& buffer, std::size_t bytes) const;

 private:
  // A region's handle for GPUs that map each other's memory.
  struct PeerMappings {
    int number = 0;
    DeviceMemoryPtr seen_at;               // by peer: where its GPU sees the region, or 0
    std::vector<Holdings> peers;           // this GPU's mappings of what they registered with it
    std::shared_ptr<Mapper::Offer> offer;  // in place of those, if it was offered
  };
  using Regions = std::list<RegisteredMemory>;

  Regions::iterator find(const std::byte* memory);
  PeerMappings& mappings_of(RegisteredMemory& region) const {
    return *region.handle(this, [] { return std::make_shared<PeerMappings>(); });
  }
  Task<> share(Handshake& handshake, int peer, RegisteredMemory& region, std::uint64_t& seen_at);

  Services services_;
  ConnectionBroker& connections_;
  Device& device_;
  const Settings& settings_;
  mutable Regions regions_;
  Regions withdrawn_;
  int added_ = 0;
  std::optional<Mapper> mapper_;
};

}  // namespace ringlet::core
