#include "topology/nccl_file.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "topology/gpu_layout.hpp"
#include "topology/machine_file.hpp"
#include "topology/probe.hpp"
#include "topology/scratch_folder.hpp"

namespace ringlet::core {
namespace {

// GPU 2 shares a switch with the NIC, and GPU 1 is on the other socket.
const std::string vendor_file = R"(<!-- A vendor's note -->
<system version="1">
 <cpu numaid="0" affinity="00000001,00000003">
  <pci busid="ffff:ff:01.0" class="0x060400" link_speed="16 GT/s" link_width="16">
   <pci busid="0000:00:01.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
  </pci>
 </cpu>
 <cpu numaid="1" affinity="0000000c">
  <pci busid="ffff:ff:02.0" class="0x060400" link_speed="8 GT/s" link_width="16">
   <pci busid="0000:00:02.0" class="0x030200" link_speed="5 GT/s" link_width="8"/>
   <pci busid="0000:00:0A.0" class="0x020700" link_speed="Unknown" link_width="0"/>
  </pci>
 </cpu>
</system>)";

std::string replaced(std::string text, std::string_view old, std::string_view fresh) {
  return text.replace(text.find(old), old.size(), fresh);
}

Machine read_text(const std::string& text) {
  return read_machine(ScratchFolder().write("vendor.xml", text));
}

// As a virtual machine shows itself: all on one bus, with an NVLink between the first two GPUs.
Machine flat_machine() {
  Machine machine{.parts = {Part(), {.kind = PartKind::host_bridge, .parent = 0}}};
  for (const int device : {1, 2, 3, 10}) {
    machine.parts.push_back({.kind = device == 10 ? PartKind::nic : PartKind::gpu,
                             .parent = 1,
                             .bus_id = fmt::format("0000:00:{:02x}.0", device),
                             .link_speed = 1e9});
  }
  machine.gpu_links = {{2, 3, 50e9}};
  return rebuild_tree(machine);
}

TEST_CASE("a vendor's file alone is a machine") {
  const Machine machine = read_text(vendor_file);
  const std::vector<const Part*> gpus = machine.all(PartKind::gpu);
  REQUIRE(gpus.size() == 2);
  CHECK(gpus[0]->processors == Processors{0, 1, 32});
  CHECK(gpus[0]->link_speed == 63.015e9);
  CHECK(gpus[1]->link_speed == 4e9);
  CHECK(machine.parts[0].processors == Processors{0, 1, 2, 3, 32});
  CHECK(machine.all(PartKind::nic).at(0)->parent == gpus[1]->parent);
}

TEST_CASE("a file that NCCL wrote has NVLinks and names") {
  const Machine machine = read_text(R"(<system version="1"><cpu numaid="-1">
    <pci busid="0000:07:00.0"><gpu sm="80">
      <nvlink target="0000:c7:00.0" count="2" tclass="0x068000"/>
      <nvlink target="fffffff:ffff:ff" count="4" tclass="0x068000"/></gpu></pci>
    <pci busid="0000:08:00.0"><nic><net name="mlx5_0"/></nic></pci></cpu></system>)");
  CHECK(site_on(machine, "0000:07:00.0").switch_bandwidth == 150'000'000'000);
  CHECK(machine.all(PartKind::nic).at(0)->names == std::vector<std::string>{"mlx5_0"});
}

TEST_CASE("a correction moves the devices that it lists, and keeps the rest and the NVLinks") {
  const ScratchFolder folder;
  const Machine machine = correct_machine(flat_machine(), folder.write("vendor.xml", vendor_file));
  const GpuSite far = site_on(machine, "0000:00:01.0");
  const GpuSite near = site_on(machine, "0000:00:02.0");
  CHECK(near.nic_nearness > far.nic_nearness);
  CHECK(near.path[1] != far.path[1]);
  CHECK(near.pcie_bandwidth == 4'000'000'000);
  CHECK(near.peers[0] == GpuSite::Peer{far.address, 50'000'000'000});
  CHECK(site_on(machine, "0000:00:03.0").pcie_bandwidth == 1'000'000'000);
  CHECK(machine.all(PartKind::nic).at(0)->link_speed == 1e9);
}

TEST_CASE("NCCL_TOPO_FILE corrects a machine, unless it is another machine's") {
  const ScratchFolder folder;
  const auto bridges = [&](const std::string& text) {
    setenv("NCCL_TOPO_FILE", folder.write("vendor.xml", text).c_str(), 1);
    const Machine machine = with_vendor_file(flat_machine());
    unsetenv("NCCL_TOPO_FILE");
    return machine.all(PartKind::bridge).size();
  };
  CHECK(bridges(vendor_file) == 2);
  CHECK(bridges(R"(<system><cpu numaid="0"><pci busid="0007:00:00.0"/></cpu></system>)") == 0);
}

TEST_CASE("a vendor's file in UTF-16 still reads") {
  std::string text = "\xff\xfe";
  for (const char letter : vendor_file) text += {letter, '\0'};
  CHECK(read_text(text).all(PartKind::gpu).size() == 2);
}

TEST_CASE("the refusal of a vendor's file names the line and the value") {
  const char* const cases[][3] = {
      {"0000:00:01.0", "00:01", "line 5: <pci> has busid=\"00:01\""},
      {"0000:00:01.0", "0000:00:02.0", "line 10: 0000:00:02.0 is listed twice"},
      {"16 GT/s", "16,0 GT/s", "line 4: <pci> has link_speed=\"16,0 GT/s\""},
      {"width=\"8\"", "width=\"wide\"", "line 10: <pci> has link_width=\"wide\""},
      {"0x020700", "network", "line 11: <pci> has class=\"network\""},
      {"0000000c", "2-3", "line 8: <cpu> has affinity=\"2-3\""},
      {"numaid=\"1\"", "", "line 8: a <cpu> has no numaid"},
      {"</pci>", "</pic>", "line 6: its XML is damaged"},
      {"</system>", "", "cut short"},
  };
  for (const auto& [old, fresh, cause] : cases) {
    std::string message;
    try {
      read_text(replaced(vendor_file, old, fresh));
    } catch (const Error& error) {
      message = error.what();
    }
    CAPTURE(message);
    CHECK(message.find(cause) != std::string::npos);
  }
}

}  // namespace
}  // namespace ringlet::core
