#include "base/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

namespace ringlet::core {
namespace {

struct Quantity {
  double number;
  std::string unit;
};

std::string_view without_plus(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  return text;
}

std::optional<Quantity> parse_quantity(std::string_view text) {
  text = without_plus(text);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || !std::isfinite(number) || number < 0) return std::nullopt;
  return Quantity{number, normalize(text.substr(end - text.data()))};
}

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), text) != words.end();
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  const std::size_t first = text.find_first_not_of(space);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(space) - first + 1);
}

std::string normalize(std::string_view text) {
  std::string result(trim(text));
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    if (letter == '-') letter = '_';
  }
  return result;
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(",; \t\r\n", start), text.size());
    if (end > start) items.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return items;
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  return fmt::format("{}", fmt::join(items, separator));
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  text = without_plus(text);
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

std::optional<bool> parse_bool(std::string_view text) {
  const std::string word = normalize(text);
  if (is_one_of(word, {"1", "true", "on", "yes", "y"})) return true;
  if (is_one_of(word, {"0", "false", "off", "no", "n"})) return false;
  return std::nullopt;
}

std::optional<std::uint64_t> parse_bytes(std::string_view text) {
  const std::optional<Quantity> quantity = parse_quantity(text);
  if (!quantity) return std::nullopt;
  double bytes = quantity->number;
  const std::string_view unit = quantity->unit;
  if (!is_one_of(unit, {"", "b"})) {
    const std::size_t power = std::string_view("kmgt").find(unit[0]);
    if (power == std::string_view::npos || !is_one_of(unit.substr(1), {"", "b", "i", "ib"})) {
      return std::nullopt;
    }
    bytes = std::floor(std::ldexp(bytes, 10 * static_cast<int>(power + 1)));
  }
  if (bytes != std::floor(bytes) || bytes > 0x1p53) return std::nullopt;
  return static_cast<std::uint64_t>(bytes);
}

std::optional<double> parse_seconds(std::string_view text) {
  const std::optional<Quantity> quantity = parse_quantity(text);
  if (!quantity) return std::nullopt;
  const auto& [number, unit] = *quantity;
  if (is_one_of(unit, {"", "s", "sec", "secs", "second", "seconds"})) return number;
  if (unit == "ms") return number / 1000;
  if (is_one_of(unit, {"m", "min", "mins", "minute", "minutes"})) return number * 60;
  if (is_one_of(unit, {"h", "hour", "hours"})) return number * 3600;
  return std::nullopt;
}

std::string quote(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < 0x20 || code == 0x7f) {
      result += fmt::format("\\x{:02x}", code);
      continue;
    }
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter;
  }
  return result + '"';
}

std::string format_bytes(std::uint64_t bytes) {
  constexpr const char* units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto number = static_cast<double>(bytes);
  int unit = 0;
  for (; number >= 1024; number /= 1024) ++unit;
  return fmt::format("{:.4g} {}", number, units[unit]);
}

std::string format_runs(const std::vector<int>& numbers, std::string_view separator) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1L) ++last;
    runs.push_back(first == last ? std::to_string(numbers[first])
                                 : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return join(runs, separator);
}

std::string format_ranks(const std::vector<int>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + format_runs(ranks);
}

std::string did_you_mean(std::string_view text, const std::vector<std::string>& candidates) {
  const auto distance = [&](const std::string& candidate) {
    return edit_distance(normalize(text), normalize(candidate));
  };
  const auto best = std::ranges::min_element(candidates, {}, distance);
  const std::size_t most = std::max<std::size_t>(2, text.size() / 3);
  return best == candidates.end() || distance(*best) > most ? "" : "; did you mean " + *best + "?";
}

std::uint64_t hash_text(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return hash;
}

}  // namespace ringlet::core
