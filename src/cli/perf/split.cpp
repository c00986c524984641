#include "cli/perf/split.hpp"

#include <algorithm>
#include <charconv>
#include <map>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"

namespace ringlet::cli {
namespace {

using Operator = Split::Operator;

constexpr std::pair<std::string_view, Operator> spellings[] = {
    {"and", Operator::bit_and}, {"&", Operator::bit_and},  {"or", Operator::bit_or},
    {"|", Operator::bit_or},    {"mod", Operator::modulo}, {"%", Operator::modulo},
    {"div", Operator::divide},  {"/", Operator::divide}};

// Decimal, or after 0x or 0b. A color has 31 bits, and no process's number has a higher one.
std::optional<int> parse_operand(std::string_view text) {
  text = core::trim(text);
  const int base = text.starts_with("0x") ? 16 : text.starts_with("0b") ? 2 : 10;
  if (base != 10) text.remove_prefix(2);
  std::uint64_t value = 0;
  const char* const last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value, base);
  if (error != std::errc() || end != last) return std::nullopt;
  constexpr std::uint64_t highest_bit = 1 << 30;
  return static_cast<int>(value < 2 * highest_bit ? value : value % highest_bit | highest_bit);
}

}  // namespace

Split Split::from_environment() {
  if (const auto mask = core::environment_variable("NCCL_TESTS_SPLIT_MASK")) {
    const std::optional<int> operand = parse_operand(core::normalize(*mask));
    if (!operand)
      core::refuse("NCCL_TESTS_SPLIT_MASK is {}, but must be a number such as 0x7",
                   core::quote(*mask));
    return {"NCCL_TESTS_SPLIT_MASK=" + core::quote(*mask), Operator::bit_and, *operand};
  }
  const std::optional<std::string> given = core::environment_variable("NCCL_TESTS_SPLIT");
  if (!given) return {};
  const std::string text = core::normalize(*given);
  for (const auto& [word, op] : spellings) {
    if (!text.starts_with(word)) continue;
    const std::optional<int> operand = parse_operand(std::string_view(text).substr(word.size()));
    if (operand == 0 && (op == Operator::modulo || op == Operator::divide))
      core::refuse("NCCL_TESTS_SPLIT is {}, which divides by 0", core::quote(*given));
    if (operand) return {"NCCL_TESTS_SPLIT=" + core::quote(*given), op, *operand};
  }
  core::refuse(
      "NCCL_TESTS_SPLIT is {}, but must be AND, OR, MOD or DIV and a number, as in \"MOD 8\"",
      core::quote(*given));
}

int Split::color_of(int process) const {
  switch (op) {
    case Operator::bit_and:
      return process & operand;
    case Operator::bit_or:
      return process | operand;
    case Operator::modulo:
      return process % operand;
    default:
      return process / operand;
  }
}

int Split::smallest_group(int processes) const {
  std::map<int, int> sizes;
  for (int process = 0; process < processes; ++process) ++sizes[color_of(process)];
  int smallest = processes;
  for (const auto& [color, size] : sizes) smallest = std::min(smallest, size);
  return smallest;
}

}  // namespace ringlet::cli
