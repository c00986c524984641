#include "base/error.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <new>
#include <system_error>

namespace ringlet::core {
namespace {

// Empty if there is no such limit.
std::string limit_note(int resource, const char* unit, const char* flag) {
  rlimit limit{};
  if (getrlimit(resource, &limit) < 0 || limit.rlim_cur == RLIM_INFINITY) return "";
  return fmt::format(" (the limit is {} {}; raise it with `ulimit {}`)", limit.rlim_cur, unit,
                     flag);
}

std::string memory_limit_note() {
  return limit_note(RLIMIT_AS, "bytes of address space", "-v") +
         limit_note(RLIMIT_DATA, "bytes of data", "-d");
}

}  // namespace

Error::Error(ringlet_result_t code, const std::string& message, std::vector<int> ranks)
    : std::runtime_error(message), code_(code) {
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  ranks_ = std::make_shared<const std::vector<int>>(std::move(ranks));
}

void throw_formatted(ringlet_result_t code, fmt::string_view format, fmt::format_args arguments) {
  throw Error(code, fmt::vformat(format, arguments));
}

std::string system_reason(int error_number) {
  std::string reason = std::generic_category().message(error_number);
  if (error_number == EMFILE) reason += limit_note(RLIMIT_NOFILE, "open files", "-n");
  if (error_number == ENOMEM) reason += memory_limit_note();
  if (error_number == EAGAIN)
    reason += limit_note(RLIMIT_NPROC, "threads", "-u") + memory_limit_note();
  return reason;
}

void fail_system(std::string_view action, int error_number) {
  fail(error_number == ENOMEM ? RINGLET_ERROR_OUT_OF_MEMORY : RINGLET_ERROR_SYSTEM, "cannot {}: {}",
       action, system_reason(error_number));
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {RINGLET_ERROR_OUT_OF_MEMORY, "out of memory" + memory_limit_note()};
  } catch (const std::system_error& error) {
    return {RINGLET_ERROR_SYSTEM, error.what()};
  } catch (const std::exception& error) {
    return {RINGLET_ERROR_INTERNAL, error.what()};
  } catch (...) {
    return {RINGLET_ERROR_INTERNAL, "an exception of unknown type"};
  }
}

}  // namespace ringlet::core
