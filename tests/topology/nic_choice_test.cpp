#include "topology/nic_choice.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>

namespace ringlet::core {
namespace {

// Each PCIe switch has that many GPUs and NICs.
Machine server(int switches, int gpus, int nics) {
  Machine machine{.parts = {Part(), {.kind = PartKind::host_bridge, .parent = 0}}};
  for (int index = 0; index < switches; ++index) {
    const int bridge = static_cast<int>(machine.parts.size());
    machine.parts.push_back(
        {.kind = PartKind::bridge, .parent = 1, .bus_id = fmt::format("0000:00:{:02x}.0", index)});
    for (int device = 0; device < gpus + nics; ++device) {
      machine.parts.push_back({.kind = device < gpus ? PartKind::gpu : PartKind::nic,
                               .parent = bridge,
                               .bus_id = fmt::format("0000:{:02x}:{:02x}.0", index + 1, device),
                               .link_speed = 32e9});
    }
  }
  return rebuild_tree(machine);
}

// Each GPU's first choice. `turn` is its rank's place on the host, which must not matter.
std::vector<int> choices(const Machine& machine, int lane, int turn = 0) {
  std::vector<int> chosen;
  for (const Part* gpu : machine.all(PartKind::gpu)) {
    const NicOrder order = order_nics(machine, {gpu, {}, turn}, machine.all(PartKind::nic), lane);
    CHECK(order.reaches_gpu[order.indices[0]]);
    chosen.push_back(order.indices[0]);
  }
  return chosen;
}

TEST_CASE("each GPU has a NIC of its own switch, whatever its rank and lane") {
  for (const int number : {0, 1, 5}) {
    CHECK(choices(server(4, 2, 2), number, number) == std::vector{0, 1, 2, 3, 4, 5, 6, 7});
    CHECK(choices(server(4, 2, 1), number, number) == std::vector{0, 0, 1, 1, 2, 2, 3, 3});
  }
}

TEST_CASE("a GPU with two NICs to itself takes them in turn") {
  CHECK(choices(server(1, 2, 4), 0) == std::vector{0, 2});
  CHECK(choices(server(1, 2, 4), 1) == std::vector{1, 3});
}

TEST_CASE("a GPU whose NICs are not on offer gets a far one, without GPUDirect") {
  const Machine machine = server(2, 1, 1);
  const std::vector<const Part*> offered{machine.all(PartKind::nic)[1]};
  const NicOrder order = order_nics(machine, {machine.all(PartKind::gpu)[0]}, offered, 0);
  CHECK(order.indices == std::vector{0});
  CHECK_FALSE(order.reaches_gpu[0]);
}

TEST_CASE("ranks in host memory take equally near NICs in turn, known to the machine or not") {
  const std::vector<const Part*> unknown(3);
  const NicOrder order = order_nics({}, {.turn = 4}, unknown, 1);
  CHECK(order.indices == std::vector{2, 0, 1});
  CHECK_EQ(order.own, 3);
  const Machine machine = server(1, 1, 1);
  const std::vector<const Part*> mixed{nullptr, machine.all(PartKind::nic)[0]};
  CHECK_EQ(order_nics(machine, {.path = path_of(machine, *mixed[1])}, mixed, 0).own, 2);
}

}  // namespace
}  // namespace ringlet::core
