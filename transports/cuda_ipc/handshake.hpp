// Two ranks that run the same code at the two ends of a connection, to share GPU memory. Whatever
// fails at one end, both learn of it, and so both go on alike.
#pragma once

#include <functional>

#include "base/device.hpp"
#include "net/connection.hpp"
#include "net/wire.hpp"

namespace ringlet::core {

// The ways for one GPU to map another's memory, by their names in RINGLET_TRANSPORTS.
inline constexpr const char* within_process = "cuda_peer";
inline constexpr const char* by_descriptor = "cuda_ipc";
inline constexpr const char* by_handle = "cuda_ipc_legacy";

class Handshake {
 public:
  using Outcome = std::optional<Obstacle>;

  // `terms` must be the same at both ends.
  static Task<Handshake> open(Connection connection, Device& device, std::string terms);

  bool same_process() const { return same_process_; }
  bool same_gpu() const { return peer_.uuid == device_->identity.uuid; }
  const GpuIdentity& peer() const { return peer_; }
  Device& device() const { return *device_; }
  Connection& connection() { return connection_; }

  Task<std::string> swap(std::string message);
  // Does `action` here while the peer does its own. Gives why either failed, if one did.
  Task<Outcome> both(std::function<void()> action);

  // Each end maps the other's range, which `seen` then points to. Within a process, `seen`
  // keeps the peer's `own` alive.
  Task<Outcome> map_each_other(DeviceMemoryPtr own, std::size_t bytes, DeviceMemoryPtr& seen);

 private:
  Handshake(Connection connection, Device& device)
      : connection_(std::move(connection)), device_(&device) {}

  Task<Outcome> map_within_process(DeviceMemoryPtr own, std::size_t bytes, DeviceMemoryPtr& seen);

  Connection connection_;
  Device* device_;
  GpuIdentity peer_;
  bool same_process_ = false;
};

}  // namespace ringlet::core
