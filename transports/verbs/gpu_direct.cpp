#include "transports/verbs/gpu_direct.hpp"

#include <algorithm>
#include <random>

#include "base/device.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "transports/verbs/queue_pair.hpp"

namespace ringlet::core::verbs {
namespace {

constexpr unsigned plain_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
constexpr double trial_seconds = 10;

Registration by_dma_buf(const RegisteredMemory& memory, const Nic& nic, unsigned access) {
  const std::span<std::byte> range = memory.range;
  const Descriptor file = memory.device->export_dma_buf(range.data(), range.size());
  Registration made(ibv_reg_dmabuf_mr(nic.domain(), 0, range.size(),
                                      reinterpret_cast<std::uintptr_t>(range.data()), file.get(),
                                      static_cast<int>(access)));
  if (!made) fail_system("register it");
  return made;
}

// A kernel module such as nvidia-peermem makes the GPU's addresses valid in an ordinary call.
Registration by_peer_memory(const RegisteredMemory& memory, const Nic& nic, unsigned access) {
  return nic.enrol(memory.range, access);
}

void read_and_wait(QueuePair& queue, const std::byte* to, const ibv_mr& here, const std::byte* from,
                   const ibv_mr& there, std::size_t bytes) {
  const RequestNumber request =
      queue.read({to, here.lkey, reinterpret_cast<std::uintptr_t>(from), there.rkey, bytes});
  const Deadline deadline = after(trial_seconds);
  while (true) {
    queue.arm();
    queue.poll();
    if (queue.completed(request)) return;
    if (queue.failed()) fail(RINGLET_ERROR_SYSTEM, "its test failed: {}", queue.failure());
    if (Clock::now() >= deadline) fail(RINGLET_ERROR_SYSTEM, "its test got no answer in time");
    pollfd target{queue.events(), POLLIN, 0};
    sleep_on({&target, 1}, deadline);
    queue.clear();
  }
}

// Over a connection to itself, and with reads, as the link will move it.
void prove(const RegisteredMemory& memory, const ibv_mr& far, const Port& port, const Gid& gid,
           const RdmaSettings& settings) {
  const std::size_t bytes = page_size();
  const Mapping page(bytes);
  const std::span near(page.data(), bytes);
  const Registration registered = port.nic->enrol(near, plain_access);
  QueuePair queue(port, settings);
  queue.connect(gid, gid, queue.terms());

  std::minstd_rand random(std::random_device{}());
  std::vector<std::byte> expected(bytes);
  const auto draw = [&] { return static_cast<std::byte>(random() >> 8); };
  const std::span<std::byte> range = memory.range;
  for (std::byte* place : {range.data(), range.data() + range.size() - bytes}) {
    std::ranges::generate(expected, draw);
    memory.device->write(place, expected.data(), bytes);
    read_and_wait(queue, near.data(), *registered, place, far, bytes);
    if (!std::ranges::equal(near, expected))
      fail(RINGLET_ERROR_SYSTEM, "the NIC read a damaged test pattern from the GPU");

    std::ranges::generate(near, draw);
    read_and_wait(queue, place, far, near.data(), *registered, bytes);
    memory.device->flush_nic_writes();
    memory.device->read(expected.data(), place, bytes);
    if (!std::ranges::equal(near, expected))
      fail(RINGLET_ERROR_SYSTEM, "the NIC wrote a damaged test pattern to the GPU");
  }
}

std::shared_ptr<Registration> register_and_prove(const RegisteredMemory& memory, const Port& port,
                                                 const Gid& gid, const RdmaSettings& settings) {
  const unsigned access =
      plain_access | (settings.relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0);
  std::vector<std::string> reasons;
  for (const auto& [name, enrol] :
       {std::pair{"dma-buf", &by_dma_buf}, {"peer memory", &by_peer_memory}}) {
    try {
      Registration made = enrol(memory, *port.nic, access);
      prove(memory, *made, port, gid, settings);
      return std::make_shared<Registration>(std::move(made));
    } catch (const Error& error) {
      reasons.push_back(fmt::format("{}: {}", name, error.what()));
    }
  }
  fail(RINGLET_ERROR_SYSTEM, "{}", join(reasons, "; "));
}

}  // namespace

Keys gpu_keys(RegisteredMemory& memory, const Port& port, const Gid& gid,
              const RdmaSettings& settings) {
  const Registration& made =
      *memory.handle(&*port.nic, [&] { return register_and_prove(memory, port, gid, settings); });
  return {made->lkey, made->rkey};
}

}  // namespace ringlet::core::verbs
