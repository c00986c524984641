#include <doctest/doctest.h>

#include <unistd.h>

#include <csignal>

#include "base/error.hpp"
#include "topology/child_process.hpp"
#include "topology/gpu_layout.hpp"
#include "topology/machine_file.hpp"
#include "topology/nvml.hpp"
#include "topology/probe.hpp"
#include "topology/scratch_folder.hpp"
#include "topology/synthetic.hpp"

namespace ringlet::core {
namespace {

using Names = std::vector<std::string>;

// Two packages of one core. The first has a PCIe switch with a GPU and an InfiniBand adapter, and a
// root port with only a disk. The second has a GPU and the management controller's console.
constexpr std::string_view server = R"(<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" allowed_cpuset="0x3"
        nodeset="0x1" complete_nodeset="0x1" allowed_nodeset="0x1" gp_index="1">
 <info name="DMIProductName" value="Test &quot;rig&quot; "/>
 <object type="NUMANode" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1"
         complete_nodeset="0x1" local_memory="1073741824"/>
 <object type="Package" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
  <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1"
          complete_nodeset="0x1"/>
  <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-09]">
   <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[01-01]"
           pci_busid="0000:00:01.0" pci_type="0604 [10b5:9781] [0000:0000] 00" pci_link_speed="32">
    <object type="PCIDev" pci_busid="0000:01:00.0" pci_type="0302 [10de:1db8] [0000:0000] 00"
            pci_link_speed="15.75">
     <object type="OSDev" gp_index="100" name="nvml0" osdev_type="5">
      <info name="GPUModel" value="Model X"/>
     </object>
    </object>
    <object type="PCIDev" pci_busid="0000:01:01.0" pci_type="0207 [15b3:1017] [0000:0000] 00">
     <object type="OSDev" name="ib0" osdev_type="2"/>
     <object type="OSDev" name="mlx5_0" osdev_type="3"/>
    </object>
   </object>
   <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[02-02]"
           pci_busid="0000:00:02.0" pci_type="0604 [8086:0001] [0000:0000] 00">
    <object type="PCIDev" pci_busid="0000:02:00.0" pci_type="0108 [144d:a808] [0000:0000] 00"/>
   </object>
  </object>
 </object>
 <object type="Package" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1">
  <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1"
          complete_nodeset="0x1"/>
  <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[80-80]">
   <object type="PCIDev" pci_busid="0000:80:00.0" pci_type="0300 [10de:2684] [0000:0000] 00">
    <object type="OSDev" gp_index="101" name="nvml1" osdev_type="5"/>
   </object>
   <object type="PCIDev" pci_busid="0000:80:01.0" pci_type="0300 [1a03:2000] [0000:0000] 00"/>
  </object>
 </object>
</object>
<distances2 type="OSDev" nbobjs="2" kind="9" name="NVLinkBandwidth" indexing="gp">
 <indexes length="8">100 101 </indexes>
 <u64values length="16">0 50000 50000 0 </u64values>
</distances2>
</topology>
)";

Machine read_text(std::string_view text) {
  const ScratchFolder folder;
  return read_machine(folder.write("machine.xml", text));
}

std::string refusal_of(const std::string& path) {
  try {
    read_machine(path);
  } catch (const Error& error) {
    CHECK(error.code() == RINGLET_ERROR_INVALID_ARGUMENT);
    return error.what();
  }
  return "accepted";
}

TEST_CASE("a machine has the caches that cores share, and no others") {
  const Machine machine = synthetic_machine("package:2 numa:1 l3:2 l2:4 l1:1 core:1 pu:2");
  CHECK(machine.all(PartKind::package).size() == 2);
  CHECK(machine.all(PartKind::numa_node).size() == 2);
  REQUIRE(machine.all(PartKind::core).size() == 16);
  CHECK(machine.all(PartKind::core)[5]->processors == Processors{10, 11});
  REQUIRE(machine.all(PartKind::cache).size() == 4);
  const Part& cache = *machine.all(PartKind::cache)[3];
  CHECK(cache.level == 3);
  CHECK(cache.children.size() == 4);
  CHECK(&machine.parts[cache.parent] == machine.all(PartKind::package)[1]);
}

TEST_CASE("cores keep their threads together, however those are numbered") {
  const Machine machine = synthetic_machine("package:1 core:3 pu:2(indexes=0,3,1,4,2,5)");
  CHECK(machine.cores_within({0, 2, 3, 9}) == std::vector<Processors>{{0, 3}, {2}, {9}});
}

TEST_CASE("a file gives the PCIe tree down to its GPUs and NICs") {
  const Machine machine = read_text(server);
  CHECK(machine.parts[0].model == "Test \"rig\"");
  CHECK(machine.all(PartKind::numa_node).at(0)->bytes == 1U << 30);
  CHECK(machine.all(PartKind::core).size() == 2);
  const auto gpus = machine.all(PartKind::gpu);
  const auto nics = machine.all(PartKind::nic);
  const auto bridges = machine.all(PartKind::bridge);
  REQUIRE(gpus.size() == 2);
  REQUIRE(nics.size() == 1);
  REQUIRE(bridges.size() == 1);
  CHECK(gpus[0]->model == "Model X");
  CHECK(gpus[0]->bus_id == "0000:01:00.0");
  CHECK(gpus[0]->link_speed == 15.75e9);
  CHECK(gpus[1]->processors == Processors{1});
  CHECK(nics[0]->names == Names{"ib0", "mlx5_0"});
  CHECK(&machine.parts[nics[0]->parent] == bridges[0]);
  CHECK(&machine.parts[gpus[0]->parent] == bridges[0]);
  CHECK(bridges[0]->link_speed == 32e9);

  REQUIRE(machine.gpu_links.size() == 1);
  CHECK(&machine.parts[machine.gpu_links[0].first] == gpus[0]);
  CHECK(&machine.parts[machine.gpu_links[0].second] == gpus[1]);
  CHECK(machine.gpu_links[0].speed == 50e9);
}

TEST_CASE("a site has its GPU's place in the tree") {
  const Machine machine = read_text(server);
  const GpuSite first = site_on(machine, "00000000:01:00.0");
  const GpuSite second = site_on(machine, "0000:80:00.0");
  CHECK(first.path == decltype(first.path){1, 1, 0x0001, 0x0009});
  CHECK(second.path == decltype(first.path){2, 1, 0x8001});
  CHECK(first.pcie_bandwidth == 15'750'000'000);
  CHECK(first.peers[0] == GpuSite::Peer{second.address, 50'000'000'000});
  CHECK(second.peers[0] == GpuSite::Peer{first.address, 50'000'000'000});
}

TEST_CASE("NVML's word replaces hwloc's on the GPUs that both know") {
  Machine machine = read_text(server);
  const std::size_t parts = machine.parts.size();
  const NvLink link{.remote_address = site_on(machine, "0000:80:00.0").address, .speed = 25e9};
  add_gpus(machine, {{site_on(machine, "0000:01:00.0").address, "Y", 63e9, {link, link, link}}});
  CHECK(machine.parts.size() == parts);
  CHECK(machine.all(PartKind::gpu)[0]->model == "Y");
  CHECK(machine.all(PartKind::gpu)[0]->link_speed == 63e9);
  REQUIRE(machine.gpu_links.size() == 1);
  CHECK(machine.gpu_links[0].speed == 75e9);
}

TEST_CASE("a file that has been through a Windows editor still reads") {
  std::string text = "\xef\xbb\xbf<!-- a > b -->\n";
  for (const char letter : server) text += letter == '\n' ? "\r\n" : std::string(1, letter);
  CHECK(read_text(text).parts.size() == read_text(server).parts.size());
}

TEST_CASE("the refusal of a file names it and the cause") {
  const ScratchFolder folder;
  const std::pair<std::string, std::string> cases[] = {
      {folder.path() + "/absent.xml", "No such file"},
      {folder.path(), "Is a directory"},
      {folder.write("empty", " \n"), "empty"},
      {folder.write("json", "{\"parts\": []}"), "not XML"},
      {folder.write("nccl", "<system version=\"1\"></system>"), "no <cpu>"},
      {folder.write("page", "<?xml version=\"1.0\"?>\n<html></html>"), "root element"},
      {folder.write("half", server.substr(0, server.size() / 2)), "cut short"},
      {folder.write("newer", "<topology version=\"3.0\">\n</topology>"), "hwloc 3"},
      {folder.write("edited", "<topology><object cpuset=\"0x1\"/></topology>"), "damaged"},
      {folder.write("node", "<topology><object type=\"node\"/></topology>"), "damaged"},
      {folder.write("numa", "<topology><object type=\"NUMA\"/></topology>"), "damaged"},
      {folder.write("hollow", "<topology version=\"2.0\">\n</topology>"), "damaged"},
  };
  for (const auto& [path, cause] : cases) {
    const std::string message = refusal_of(path);
    const std::size_t path_at = message.find(path);
    CAPTURE(message);
    REQUIRE(path_at != std::string::npos);
    CHECK(message.find(cause, path_at + path.size()) != std::string::npos);
  }
}

TEST_CASE("a child's crash or hang does not reach its parent") {
  using End = ChildResult::End;
  const auto large = [] { return std::string(1 << 20, 'x'); };
  CHECK(run_in_child(large, 60, true).output == large());
  CHECK(run_in_child([] { return std::to_string(std::raise(SIGSEGV)); }, 60, true).end ==
        End::crashed);
  CHECK(run_in_child([]() -> std::string { refuse("no"); }, 60, true).end == End::crashed);
  CHECK(run_in_child([] { return std::to_string(sleep(600)); }, 1, true).end == End::timed_out);
}

TEST_CASE("the probe finds the processors that this thread may use") {
  const Machine machine = probe_machine();
  CHECK(machine.enclosing(PartKind::machine, allowed_processors()) == machine.parts.data());
  CHECK(machine.all(PartKind::core).size() == local_processors().all(PartKind::core).size());
  CHECK(local_processors().all(PartKind::nic).empty());
}

}  // namespace
}  // namespace ringlet::core
