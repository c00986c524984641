#include "transports/cuda_ipc/rings.hpp"

#include "transports/shm/shm_link.hpp"

namespace ringlet::core {
namespace {

using Outcome = Handshake::Outcome;

DeviceMemoryPtr allocate_rings(const Handshake& handshake, const char* way, std::size_t bytes) {
  Device& device = handshake.device();
  if (way != within_process)
    return device.allocate(bytes, way == by_handle ? Sharing::handle : Sharing::descriptor);
  // Peer access covers ordinary allocations, but not a pool's.
  return device.allocate(bytes, handshake.same_gpu() ? Sharing::none : Sharing::handle);
}

Task<Outcome> in_gpu_memory(Handshake& handshake, std::size_t bytes, Rings& rings) {
  DeviceMemoryPtr& own = rings.holdings.lent;
  const std::function<void()> allocate = [&] {
    own = allocate_rings(handshake, rings.transport, bytes);
  };
  Outcome obstacle = co_await handshake.both(allocate);
  if (!obstacle) obstacle = co_await handshake.map_each_other(own, bytes, rings.holdings.borrowed);
  if (obstacle) co_return obstacle;
  rings.mine = own->data;
  rings.theirs = rings.holdings.borrowed->data;
  co_return std::nullopt;
}

Task<Outcome> in_host_memory(Handshake& handshake, std::size_t bytes, bool dialed, Rings& rings) {
  Descriptor file;
  const std::function<void()> create = [&] {
    if (dialed) grow_shared_file(file = create_shared_file("ringlet-gpu-rings"), 2 * bytes);
  };
  Outcome obstacle = co_await handshake.both(create);
  if (obstacle) co_return obstacle;
  if (dialed) co_await handshake.connection().send_file(file, never);
  if (!dialed) file = co_await handshake.connection().receive_file(never);
  const std::function<void()> pin = [&] {
    Reader::require(file_size(file) == 2 * bytes);
    rings.holdings.borrowed =
        std::make_shared<Pinned>(handshake.device(), Mapping(file, 0, 2 * bytes));
    rings.mine = rings.holdings.borrowed->data + (dialed ? 0 : bytes);
    rings.theirs = rings.holdings.borrowed->data + (dialed ? bytes : 0);
  };
  obstacle = co_await handshake.both(pin);
  co_return obstacle;
}

Task<Outcome> test(Handshake& handshake, bool dialed, const Rings& rings) {
  const auto pattern = [](bool from_dialer) -> std::uint64_t {
    return from_dialer ? 0x0123456789abcdef : 0xf1e2d3c4b5a69788;
  };
  const std::function<void()> write = [&] {
    const std::uint64_t sent = pattern(dialed);
    handshake.device().write(rings.theirs + offsetof(Ring, probe), &sent, sizeof sent);
  };
  const std::function<void()> read = [&] {
    std::uint64_t got = 0;
    handshake.device().read(&got, rings.mine + offsetof(Ring, probe), sizeof got);
    if (got != pattern(!dialed)) fail(RINGLET_ERROR_SYSTEM, "a test pattern did not arrive");
  };
  Outcome obstacle = co_await handshake.both(write);
  if (!obstacle) obstacle = co_await handshake.both(read);
  co_return obstacle;
}

}  // namespace

Task<Rings> map_rings(Handshake& handshake, std::vector<std::string> allowed, std::size_t bytes,
                      bool dialed) {
  std::vector<const char*> ways;
  if (handshake.same_process()) ways.push_back(within_process);
  if (!handshake.same_process()) ways.assign({by_descriptor, by_handle});
  ways.push_back(shm_transport.name);
  Rings rings;
  for (const char* way : ways) {
    if (!allows(allowed, way)) continue;
    rings.transport = way;
    Outcome obstacle;
    if (way == shm_transport.name) {
      obstacle = co_await in_host_memory(handshake, bytes, dialed, rings);
    } else {
      obstacle = co_await in_gpu_memory(handshake, bytes, rings);
      // Host memory needs no test, and the driver's copies are not meant for it.
      if (!obstacle) obstacle = co_await test(handshake, dialed, rings);
    }
    if (!obstacle) co_return rings;
    rings.reasons.push_back(fmt::format("{}: {}", way, obstacle->reason));
    // A handle must be closed before its memory is freed.
    const std::function<void()> close = [&] { rings.holdings.borrowed.reset(); };
    co_await handshake.both(close);
    rings.holdings.lent.reset();
  }
  rings.transport = nullptr;
  co_return rings;
}

}  // namespace ringlet::core
