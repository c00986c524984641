// Reads values as people type them, and writes them as people read them. A parser gives nothing
// for text that it cannot read, so that its caller can name the source in the error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ringlet::core {

std::string_view trim(std::string_view text);
// Trimmed, in lower case, with '_' for '-'.
std::string normalize(std::string_view text);
// Splits at commas, semicolons and white space, and drops empty items.
std::vector<std::string> split_list(std::string_view text);
std::string join(const std::vector<std::string>& items, std::string_view separator);

std::optional<std::int64_t> parse_integer(std::string_view text);
// 1, true, on, yes, and their opposites.
std::optional<bool> parse_bool(std::string_view text);
// 512, 64K, 4 MiB, 1.5GB. Every unit is a power of 1024.
std::optional<std::uint64_t> parse_bytes(std::string_view text);
// Seconds: 30, 2.5s, 500ms, 10 min, 1h.
std::optional<double> parse_seconds(std::string_view text);

// In double quotes, with quotes, backslashes and control characters escaped.
std::string quote(std::string_view text);
// "8 B", "64 KiB", "1.25 MiB".
std::string format_bytes(std::uint64_t bytes);
// "0, 2-5", with consecutive numbers as ranges.
std::string format_runs(const std::vector<int>& numbers, std::string_view separator = ", ");
// "rank 3" or "ranks 0, 2-5". `ranks` is sorted.
std::string format_ranks(const std::vector<int>& ranks);

// The end of a message about an unknown name: "; did you mean X?" if a candidate is within a few
// edits of `text`, and otherwise nothing.
std::string did_you_mean(std::string_view text, const std::vector<std::string>& candidates);

// The same on every machine. Not for secrets.
std::uint64_t hash_text(std::string_view text);

}  // namespace ringlet::core
