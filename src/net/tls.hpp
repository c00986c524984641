// TLS 1.3 with a pre-shared key. OpenSSL does the work, in a module that is loaded only for
// RINGLET_ENCRYPT=1.
#pragma once

#include <memory>
#include <span>

#include "net/secret.hpp"

namespace ringlet::core {

// Where a session's records go, and where they come from. Neither blocks.
class Records {
 public:
  // Takes all of them.
  virtual void put(std::span<const std::byte> bytes) = 0;
  // Gives as many as have come, which may be none.
  virtual std::size_t take(std::span<std::byte> place) = 0;

 protected:
  ~Records() = default;
};

// One end of a session. It takes no more than whole records, and only as it needs them. Records
// that are not the peer's throw RINGLET_ERROR_PEER.
class Tls {
 public:
  virtual ~Tls() = default;
  // False if it needs more from the peer.
  virtual bool shake_hands(Records& records) = 0;
  virtual void encrypt(std::span<const std::byte> plain, Records& records) = 0;
  // Fills as much of `place` as it can, and gives that length.
  virtual std::size_t decrypt(std::span<std::byte> place, Records& records) = 0;
};

// From any thread.
class TlsModule {
 public:
  virtual ~TlsModule() = default;
  virtual std::unique_ptr<Tls> start(const Secret& key, bool is_client) = 0;
};

// Loads the module at the first call. Throws with the reason if there is none.
TlsModule& tls_module();

}  // namespace ringlet::core
