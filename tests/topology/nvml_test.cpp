#include "topology/nvml.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "topology/gpu_layout.hpp"
#include "topology/mock_nvml.hpp"
#include "topology/probe.hpp"
#include "topology/synthetic.hpp"

namespace ringlet::core {
namespace {

using mock::Remote;

constexpr double pcie_4 = 31.5e9;

// In a domain that no real device is likely to have.
std::string bus_id(int device) { return fmt::format("0000ABCD:{:02X}:00.0", 0x1A + device); }

struct Mock {
  Mock() {
    for (int gpu = 0; gpu < 8; ++gpu) gpus.push_back({bus_id(gpu)});
  }
  ~Mock() {
    CHECK(mock::nvml().users.load() == 0);
    gpus.clear();
    failing.clear();
  }

  void join(int one, int other, int links, unsigned version = 2) {
    for (int link = 0; link < links; ++link) {
      gpus[one].links.push_back({Remote::gpu, bus_id(other), version});
      gpus[other].links.push_back({Remote::gpu, bus_id(one), version});
    }
  }

  void add_switches(unsigned version) {
    for (mock::Gpu& gpu : gpus) {
      for (int link = 0; link < 18; ++link) {
        gpu.links.push_back({Remote::gpu_switch, bus_id(32 + link % 4), version});
      }
    }
  }

  static Machine machine() {
    Machine machine = synthetic_machine("package:2 core:2 pu:1");
    add_gpus(machine, ask_nvml());
    return machine;
  }

  // Each rank probes on a thread of its own.
  static GpuLayout layout(const std::vector<int>& gpu_of) {
    std::vector<GpuSite> sites(gpu_of.size());
    std::vector<std::thread> threads;
    threads.reserve(sites.size());
    for (std::size_t rank = 0; rank < sites.size(); ++rank) {
      threads.emplace_back([&, rank] { sites[rank] = probe_gpu(bus_id(gpu_of[rank])); });
    }
    for (std::thread& thread : threads) thread.join();
    return lay_out_gpus(lay_out(std::vector<Placement>(sites.size())), sites);
  }

  std::vector<mock::Gpu>& gpus = mock::nvml().gpus;
  std::set<std::string>& failing = mock::nvml().failing;
};

TEST_CASE_FIXTURE(Mock, "GPUs and switches that hwloc lacks are added with their links") {
  add_switches(6);
  const Machine found = machine();
  REQUIRE(found.all(PartKind::gpu).size() == 8);
  CHECK(found.all(PartKind::gpu_switch).size() == 4);
  const Part& gpu = *found.all(PartKind::gpu)[1];
  CHECK(gpu.index == 1);
  CHECK(gpu.model == "Mock GPU");
  CHECK(gpu.bus_id == "abcd:1b:00.0");
  CHECK(gpu.link_speed == pcie_4);
  CHECK(&found.parts[found.parts[0].children.at(4)] == &gpu);
  REQUIRE(found.gpu_links.size() == 32);
  CHECK(found.gpu_links[0].count == 5);
  CHECK(found.gpu_links[0].speed == 125e9);
  CHECK(site_on(probe_machine(), bus_id(3)).switch_bandwidth == 450'000'000'000);

  const GpuLayout ring = layout({3, 1, 0, 2, 7, 6, 5, 4});
  CHECK(ring.order == std::vector{2, 1, 3, 0, 7, 6, 5, 4});
  CHECK(ring.ring_bandwidth == 450e9);
  CHECK(ring.pair_bandwidth == 450e9);
}

TEST_CASE_FIXTURE(Mock, "switches that a virtual machine hides still count") {
  add_switches(7);
  for (mock::Gpu& gpu : gpus) {
    for (int link = 0; link < 18; ++link)
      gpu.links[link].bus_id = link < 9 ? "FFFFFFFF:FF:FF.0" : "";
  }
  SUBCASE("with their type") {}
  SUBCASE("without") { failing = {"nvmlDeviceGetNvLinkRemoteDeviceType"}; }
  CHECK(machine().all(PartKind::gpu_switch).size() == 1);
  CHECK(layout({0, 1, 2}).pair_bandwidth == 900e9);
}

TEST_CASE_FIXTURE(Mock, "the ring of a cube mesh takes the double links, whatever the ranks") {
  const int doubled[] = {0, 3, 2, 1, 5, 6, 7, 4};
  const int single[] = {0, 1, 3, 7, 5, 4, 6, 2};
  for (int at = 0; at < 8; ++at) {
    join(doubled[at], doubled[(at + 1) % 8], 2);
    join(single[at], single[(at + 1) % 8], 1);
  }
  CHECK(machine().gpu_links.size() == 16);
  const std::vector gpu_of = {5, 0, 7, 2, 4, 1, 3, 6};
  const GpuLayout ring = layout(gpu_of);
  REQUIRE(ring.order.size() == 8);
  for (int at = 0; at < 8; ++at) {
    const std::string next = bus_id(gpu_of[ring.order[(at + 1) % 8]]);
    CHECK(std::ranges::count(gpus[gpu_of[ring.order[at]]].links, next, &mock::Link::bus_id) == 2);
  }
  CHECK(ring.ring_bandwidth == 50e9);
  CHECK(ring.pair_bandwidth == pcie_4);
  CHECK(layout({0, 1, 2, 3}).pair_bandwidth == 3 * 25e9);
}

TEST_CASE_FIXTURE(Mock, "bridged pairs are side by side") {
  for (int gpu = 0; gpu < 4; ++gpu) join(gpu, gpu + 4, 12, 4);
  const GpuLayout ring = layout({0, 1, 2, 3, 4, 5, 6, 7});
  for (int at = 0; at < 8; at += 2) CHECK(std::abs(ring.order[at] - ring.order[at + 1]) == 4);
  CHECK(ring.ring_bandwidth == pcie_4);
  CHECK(ring.pair_bandwidth == pcie_4);
  CHECK(layout({1, 5}).ring_bandwidth == 300e9);
}

TEST_CASE_FIXTURE(Mock, "a rank that may open only its own GPU still names its peers") {
  join(2, 5, 3, 1);
  gpus[2].links[0].active = false;
  gpus[2].links.push_back({Remote::processor, bus_id(40)});
  gpus[2].links.push_back({Remote::gpu, ""});
  for (int gpu = 0; gpu < 8; ++gpu) gpus[gpu].permitted = gpu == 2;
  CHECK(ask_nvml().size() == 1);
  const GpuSite site = probe_gpu("abcd:1c:00.0");
  CHECK(site == probe_gpu(bus_id(2)));
  CHECK(site.peers[0] == GpuSite::Peer{probe_gpu(bus_id(5)).address, 40'000'000'000});
  CHECK(site.peers[1] == GpuSite::Peer{});
  CHECK(site.switch_bandwidth == 0);
}

TEST_CASE_FIXTURE(Mock, "a failure of NVML loses only what depends on it") {
  join(0, 1, 2, 7);
  const std::pair<const char*, double> cases[] = {
      {"nvmlInit_v2", 15.75e9},
      {"nvmlDeviceGetHandleByPciBusId_v2", 15.75e9},
      {"nvmlDeviceGetPciInfo_v3", 15.75e9},
      {"nvmlDeviceGetNvLinkState", pcie_4},
      {"nvmlDeviceGetNvLinkRemotePciInfo_v2", pcie_4},
      {"nvmlDeviceGetNvLinkVersion", 50e9},
      {"nvmlDeviceGetNvLinkRemoteDeviceType", 100e9},
      {"nvmlDeviceGetMaxPcieLinkWidth", 100e9},
      {"nvmlDeviceGetName", 100e9},
  };
  for (const auto& [function, bandwidth] : cases) {
    failing = {function};
    CAPTURE(*failing.begin());
    CHECK(layout({0, 1}).ring_bandwidth == bandwidth);
  }
  for (const char* function :
       {"nvmlInit_v2", "nvmlDeviceGetCount_v2", "nvmlDeviceGetHandleByIndex_v2"}) {
    failing = {function};
    CHECK(machine().all(PartKind::gpu).empty());
  }
}

TEST_CASE_FIXTURE(Mock, "placing a rank, or a text that is no bus id, leaves NVML alone") {
  const int calls = mock::nvml().calls;
  probe_placement();
  for (const char* text : {"", "gpu", "0000:3b:00", "0000:100:00.0", "0000:3b:00.0 ", "0:-1:0.0"}) {
    CHECK(probe_gpu(text) == GpuSite());
  }
  CHECK(mock::nvml().calls.load() == calls);
}

}  // namespace
}  // namespace ringlet::core
