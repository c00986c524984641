#include "transports/tcp/paths.hpp"

#include <doctest/doctest.h>

using namespace ringlet::core;

namespace {

Interface nic(std::string_view name, const char* address, int megabits, int is_own = 0) {
  Interface interface { {}, resolve(address, Family::any)[0], 120, megabits, is_own };
  name.copy(interface.name.data(), name.size());
  return interface;
}

std::string chosen(const std::vector<Interface>& own, const std::vector<Interface>& theirs) {
  std::string text;
  for (const Path& path : choose_paths(own, theirs))
    text += path.from.text() + ">" + path.to.text() + " ";
  return text;
}

}  // namespace

TEST_CASE("a link takes the fastest interfaces that share a subnet, and the ranks' own of those") {
  std::vector own{nic("ib0", "10.1.0.1", 100000), nic("ib1", "10.2.0.1", 100000),
                  nic("eth0", "10.0.0.1", 1000), nic("lo", "127.0.0.1", 0)};
  std::vector theirs{nic("a", "10.2.0.2", 100000), nic("b", "10.1.0.2", 100000),
                     nic("eth0", "10.0.0.2", 1000), nic("lo", "127.0.0.1", 0)};
  CHECK_EQ(chosen(own, theirs), "10.1.0.1>10.1.0.2 10.2.0.1>10.2.0.2 ");
  theirs[1].is_own = 1;
  CHECK_EQ(chosen(own, theirs), "10.1.0.1>10.1.0.2 ");
  own[1].is_own = 1;
  CHECK_EQ(chosen(own, theirs), "10.2.0.1>10.2.0.2 ");
}

TEST_CASE("a NIC gets sockets by its speed, and the most if it reports none") {
  CHECK_EQ(sockets_for(10000), 1);
  CHECK_EQ(sockets_for(50000), 2);
  CHECK_EQ(sockets_for(400000), 4);
  CHECK_EQ(sockets_for(0), 4);
}

TEST_CASE("routed interfaces pair by name, and bridges and second addresses do not count") {
  const std::vector own{nic("eth0", "10.1.1.1", 0), nic("eth0", "fd00::1", 0),
                        nic("eth1", "10.2.1.1", 0), nic("docker0", "172.17.0.1", 0)};
  const std::vector theirs{nic("eth0", "10.1.2.1", 0), nic("eth0", "fd00::2", 0),
                           nic("eth1", "10.2.2.1", 0), nic("docker0", "172.17.0.2", 0)};
  CHECK_EQ(chosen(own, theirs), "fd00::1>fd00::2 10.2.1.1>10.2.2.1 ");
}
