// The one exception that Ringlet throws inside the library. The C API turns it into a code and a
// message.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "ringlet/ringlet.h"

namespace ringlet::core {

class Error : public std::runtime_error {
 public:
  Error(ringlet_result_t code, const std::string& message, std::vector<int> ranks = {});

  ringlet_result_t code() const { return code_; }
  // The ranks at fault, in ascending order, as far as they are known.
  const std::vector<int>& ranks() const { return *ranks_; }
  Error reworded(const std::string& message) const { return {code_, message, ranks()}; }

 private:
  ringlet_result_t code_;
  std::shared_ptr<const std::vector<int>> ranks_;  // so that copying cannot throw
};

[[noreturn]] void throw_formatted(ringlet_result_t code, fmt::string_view format,
                                  fmt::format_args arguments);

template <typename... Arguments>
[[noreturn]] void fail(ringlet_result_t code, fmt::format_string<Arguments...> format,
                       Arguments&&... arguments) {
  throw_formatted(code, format, fmt::make_format_args(arguments...));
}

// For a bad argument or setting.
template <typename... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw_formatted(RINGLET_ERROR_INVALID_ARGUMENT, format, fmt::make_format_args(arguments...));
}

// For a system call that failed: "cannot ACTION: REASON", with advice where a limit was hit.
[[noreturn]] void fail_system(std::string_view action, int error_number = errno);

std::string system_reason(int error_number);

// The exception being handled, whatever its type, as an Error.
Error current_error();

}  // namespace ringlet::core
