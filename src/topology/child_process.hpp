// Runs code that may crash or hang in a forked child. Only the command does this: a library must
// not fork behind its caller's back.
#pragma once

#include <functional>
#include <string>

namespace ringlet::core {

struct ChildResult {
  enum class End { returned, crashed, timed_out } end;
  std::string output;  // what the function returned, if it did
};

// An exception counts as a crash. With `quiet`, the child's standard error is discarded.
ChildResult run_in_child(const std::function<std::string()>& function, unsigned seconds,
                         bool quiet);

}  // namespace ringlet::core
