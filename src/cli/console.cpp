#include "cli/console.hpp"

#include <algorithm>
#include <cstdio>

#include "base/error.hpp"

namespace ringlet::cli {

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char byte) { return byte < 0x20 || byte >= 0x7f; }, '?');
  return text;
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    core::fail_system("write to standard output");
  }
}

void complain(std::string_view message) {
  std::fputs(fmt::format("ringlet: {}\n", message).c_str(), stderr);
}

int run_guarded(const std::function<int()>& body) {
  try {
    return body();
  } catch (...) {
    const core::Error error = core::current_error();
    complain(error.what());
    return error.code() == RINGLET_ERROR_INVALID_ARGUMENT ? exit_usage : exit_failure;
  }
}

}  // namespace ringlet::cli
