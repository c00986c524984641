// A job's secret, and the keyed hash (HMAC-SHA-256) that proves it without showing it.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace ringlet::core {

struct Secret {
  std::array<std::uint8_t, 32> bytes{};

  static Secret random();
  // A value that only a holder of this secret can compute; itself fit to be a secret.
  Secret derive(std::string_view context) const;
  // In constant time.
  bool operator==(const Secret& other) const;
};

// Not to keep secret: it tells things apart.
std::uint64_t random_key();

}  // namespace ringlet::core
