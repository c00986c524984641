// What one rank tells all the others, unasked.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace ringlet::core {

// A rank that is gone may have said why. Its notice gets this long to arrive, before it is blamed.
inline constexpr double notice_seconds = 0.2;

struct Notice {
  // A failure fails every call. A death fails only those that wait: the rank may have done its part
  // and left by _exit, which says no goodbye.
  enum class Kind : std::int32_t { failure, death };

  Kind kind;
  Error error;

  std::string encode() const;
  static Notice decode(std::string_view bytes, int ranks);
};

}  // namespace ringlet::core
