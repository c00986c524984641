#include "cli/arguments.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace ringlet::cli {
namespace {

std::string letters_of(std::string_view text) {
  std::string letters = core::normalize(text);
  std::erase(letters, '_');
  return letters;
}

}  // namespace

int read_integer(std::string_view option, std::string_view text, int least, int most) {
  const std::optional<std::int64_t> number = core::parse_integer(text);
  if (!number || *number < least || *number > most) {
    core::refuse("{} is {}, but must be a whole number from {} to {}", option, core::quote(text),
                 least, most);
  }
  return static_cast<int>(*number);
}

std::uint64_t read_bytes(std::string_view option, std::string_view text) {
  const std::optional<std::uint64_t> bytes = core::parse_bytes(text);
  if (!bytes) {
    core::refuse("{} is {}, but must be a size such as 512, 64K or 1.5GiB", option,
                 core::quote(text));
  }
  return *bytes;
}

core::WireFormat read_wire(std::string_view option, std::string_view text) {
  return static_cast<core::WireFormat>(
      read_choice(option, text, {"exact", "bf16|bfloat16", "fp8|float8", "int8", "int4"}));
}

int read_choice(std::string_view option, std::string_view text,
                const std::vector<std::string>& names) {
  const std::string wanted = fmt::format("|{}|", letters_of(text));
  std::vector<std::string> shown;
  for (const std::string& name : names) {
    const std::string spellings = fmt::format("|{}|", letters_of(name));
    if (spellings.find(wanted) != std::string::npos) return static_cast<int>(shown.size());
    shown.push_back(usual_spelling(name));
  }
  core::refuse("{} is {}, which is none of {}{}", option, core::quote(text),
               core::join(shown, ", "), core::did_you_mean(text, shown));
}

std::string usual_spelling(const std::string& name) { return name.substr(0, name.find('|')); }

}  // namespace ringlet::cli
