// How the command reports: results on standard output, and all else on standard error.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace ringlet::cli {

inline constexpr int exit_failure = 1;
inline constexpr int exit_usage = 2;

// With '?' for all but printable ASCII: text from a file or firmware must not steer the terminal.
std::string printable(std::string text);

// "1 host" or "2 hosts".
std::string counted(std::size_t count, std::string_view noun);

// Flushes, so that a long sweep shows its rows through a pipe. Throws if the write fails.
void print(std::string_view text);

// "ringlet: MESSAGE" in one write, so that the lines of several ranks do not mix.
void complain(std::string_view message);

// Returns `body`'s exit status. If it throws, prints the message and returns a status of failure.
int run_guarded(const std::function<int()>& body);

}  // namespace ringlet::cli
