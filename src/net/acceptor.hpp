// Lets in those who prove the job's secret. Strangers, however many and however silent, hold only a
// bounded number of descriptors, and only for a while.
#pragma once

#include <functional>
#include <optional>

#include "net/connection.hpp"

namespace ringlet::core {

struct Caller {
  Connection connection;
  std::uint64_t key;  // of the identity that it asked for
  // Set if the process is out of descriptors. One is kept in reserve, to learn whom that concerns.
  std::optional<Error> shortage;
};

struct Admission {
  FindIdentity find_identity;
  std::function<void(Caller)> admit;
  // If set, it is told when no caller could be accepted for a second.
  std::function<void(const Error&)> on_fault = nullptr;
  // If set, it is told of a caller with another protocol version, which anyone can claim.
  std::function<void()> on_other_version = nullptr;
  // If set, it gives how many sockets the owner holds, which then count towards the bound.
  std::function<std::ptrdiff_t()> held = nullptr;
};

// Runs until it is cancelled.
Task<> accept_connections(Reactor& reactor, const Descriptor& listener, Admission admission);

}  // namespace ringlet::core
