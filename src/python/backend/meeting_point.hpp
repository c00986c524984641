// Where the members of a reconfigured group meet. It needs no store, whose server may have died.
//
// A backend's handle is "ringlet:KEY:PORT:HOST", and stays the same for its life. The members meet
// at the port of the one that becomes rank 0, and prove that they know its random key.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <random>
#include <set>
#include <system_error>

#include "set_up.hpp"

namespace ringlet::pytorch {

// A communicator whose every call fails, for a backend that has no members yet.
inline Communicator unconfigured(const ringlet_config_t* config) {
  ringlet_comm_t handle = nullptr;
  check(ringlet_comm_init_alone(config, &handle));
  Communicator communicator = own(handle);
  check(ringlet_comm_abort(handle, "the group has no members until reconfigure() succeeds"));
  return communicator;
}

class MeetingPoint {
 public:
  struct Invitation {
    int rank;
    std::string root;
    std::string secret;
  };

  MeetingPoint() = default;
  MeetingPoint(const MeetingPoint&) = delete;
  ~MeetingPoint() {
    if (socket_ >= 0) close(socket_);
  }

  std::string handle() {
    const std::lock_guard lock(mutex_);
    if (!handle_.empty()) return handle_;
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    std::random_device random;
    std::string key;
    for (int word = 0; word < 8; ++word) key += std::to_string(random());
    return handle_ = c10::str("ringlet:", key, ":", reserve_port(), ":", host.data());
  }

  // Members whose lists or uuids differ get different secrets, and so an error.
  Invitation read(const std::vector<std::string>& handles, int64_t uuid) {
    std::set<std::string> hosts;
    uint64_t digest = 0;
    for (const std::string& each : handles) {
      hosts.insert(fields_of(each)[kHost]);
      for (const unsigned char byte : each) digest = digest * 1'000'003 + byte;
    }
    if (std::set(handles.begin(), handles.end()).size() != handles.size())
      fail("reconfigure() was given one handle twice");
    const auto own = std::ranges::find(handles, handle());
    if (own == handles.end()) fail("reconfigure() was not given this rank's own handle");
    const std::vector<std::string> first = fields_of(handles[0]);
    return {static_cast<int>(own - handles.begin()),
            c10::str(hosts.size() == 1 ? "127.0.0.1" : first[kHost], ":", first[kPort]),
            c10::str(first[kKey], "/", uuid, "/", digest, "/",
                     nccl::from_environment("RINGLET_SECRET"))};
  }

 private:
  enum Field { kPrefix, kKey, kPort, kHost, kFields };

  static std::vector<std::string> fields_of(const std::string& handle) {
    std::vector<std::string> fields = nccl::split(handle, ':');
    if (fields.size() != kFields || fields[kPrefix] != "ringlet")
      fail("reconfigure() was given a handle that no Ringlet backend made");
    return fields;
  }

  // The socket never listens. It keeps the kernel from giving the port away, and SO_REUSEADDR lets
  // the rendezvous listen there.
  int reserve_port() {
    if (socket_ >= 0) close(socket_);
    socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    sockaddr_in any{};
    any.sin_family = AF_INET;
    auto* address = reinterpret_cast<sockaddr*>(&any);
    socklen_t size = sizeof any;
    const int on = 1;
    if (socket_ < 0 || bind(socket_, address, size) != 0 ||
        setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        getsockname(socket_, address, &size) != 0)
      fail("cannot reserve a port: " + std::generic_category().message(errno));
    return ntohs(any.sin_port);
  }

  std::mutex mutex_;
  int socket_ = -1;
  std::string handle_;
};

}  // namespace ringlet::pytorch
