#include "runtime/gpu/registry.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace ringlet::core {

Registry::~Registry() {
  for (Registration& registration : registrations_)
    PinnedPool::of(device_).retire(std::move(registration.peers));
}

void Registry::add(std::byte* memory, std::size_t bytes) {
  const Roster& roster = services_.roster;
  Registration& registration = registrations_.emplace_back(Registration{memory, bytes, ++added_});
  std::vector<std::uint64_t> seen_at(roster.size());
  Agenda agenda{Topic::registration, "registering GPU memory", settings_.timeout};
  for (int peer = 0; peer < roster.size(); ++peer) {
    if (peer != roster.rank && roster.shares_host(peer)) agenda.peers.push_back(peer);
  }
  agenda.terms = [&](int) { return std::to_string(added_); };
  agenda.business = [&](Reactor&, Handshake& handshake, int peer) {
    return share(handshake, peer, registration, seen_at[peer]);
  };
  run_handshakes(services_, connections_, device_, agenda);
  const std::size_t table_bytes = seen_at.size() * sizeof seen_at[0];
  registration.seen_at = device_.allocate(table_bytes, Sharing::none);
  device_.write(registration.seen_at->data, seen_at.data(), table_bytes);
}

Task<> Registry::share(Handshake& handshake, int peer, Registration& registration,
                       std::uint64_t& seen_at) {
  const std::vector<std::string>& names = settings_.transports;
  if (handshake.same_process() ? !allows(names, within_process)
                               : !allows(names, by_descriptor) && !allows(names, by_handle))
    co_return;
  const auto own = std::make_shared<DeviceMemory>();
  own->data = registration.memory;
  Holdings holdings;
  const Handshake::Outcome obstacle =
      co_await handshake.map_each_other(own, registration.bytes, holdings.borrowed);
  if (obstacle) {
    log(RINGLET_LOG_INFO, "ranks {} and {} cannot map each other's registered memory: {}",
        services_.roster.rank, peer, obstacle->reason);
    co_return;
  }
  const std::string address =
      Writer().put(reinterpret_cast<std::uintptr_t>(holdings.borrowed->data)).bytes();
  registration.peers.push_back(std::move(holdings));
  const std::string reply = co_await handshake.swap(address);
  seen_at = Reader(reply).get<std::uintptr_t>();
}

void Registry::remove(const std::byte* memory) { registrations_.erase(find(memory)); }

void Registry::withdraw(const std::byte* memory) {
  const auto found = std::ranges::find(registrations_, memory, &Registration::memory);
  if (found == registrations_.end()) return;
  found->memory = nullptr;
  found->bytes = 0;
}

std::list<Registry::Registration>::const_iterator Registry::find(const std::byte* memory) const {
  return std::ranges::find(registrations_, memory, &Registration::memory);
}

void Registry::describe(DeviceBuffer& buffer, std::size_t bytes) const {
  for (const Registration& known : registrations_) {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(buffer.data) -
                               reinterpret_cast<std::uintptr_t>(known.memory);
    if (offset >= known.bytes || bytes > known.bytes - offset) continue;
    buffer.seen_at = reinterpret_cast<const std::uint64_t*>(known.seen_at->data);
    buffer.registered_offset = offset;
    return;
  }
}

}  // namespace ringlet::core
