// The caller's GPU memory that peers on this host have mapped, and so can read with no staging.
#pragma once

#include "runtime/gpu/handshakes.hpp"
#include "transports/cuda_ipc/pinned_pool.hpp"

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
  bool contains(const std::byte* memory) const { return find(memory) != registrations_.end(); }
  // Registrations count from 1, alike on all ranks.
  int number_of(const std::byte* memory) const { return find(memory)->number; }
  // Also lets go of what the peers registered together with it.
  void remove(const std::byte* memory);
  // Keeps those mappings, since the peers go on lending.
  void withdraw(const std::byte* memory);

  // Fills in `seen_at` and `registered_offset`, if all `bytes` of the buffer are registered.
  void describe(DeviceBuffer& buffer, std::size_t bytes) const;

 private:
  struct Registration {
    std::byte* memory;
    std::size_t bytes;
    int number;
    DeviceMemoryPtr seen_at;
    std::vector<Holdings> peers;
  };

  std::list<Registration>::const_iterator find(const std::byte* memory) const;
  Task<> share(Handshake& handshake, int peer, Registration& registration, std::uint64_t& seen_at);

  Services services_;
  ConnectionBroker& connections_;
  Device& device_;
  const Settings& settings_;
  std::list<Registration> registrations_;
  int added_ = 0;
};

}  // namespace ringlet::core
