// Reads the values of options. A bad one is refused with the option's name and what it takes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/wire_format.hpp"

namespace ringlet::cli {

int read_integer(std::string_view option, std::string_view text, int least, int most);
std::uint64_t read_bytes(std::string_view option, std::string_view text);
core::WireFormat read_wire(std::string_view option, std::string_view text);

// The position of `text` among `names`, whatever its case, dashes and underscores. A name may be
// followed by other spellings, as in "float|float32".
int read_choice(std::string_view option, std::string_view text,
                const std::vector<std::string>& names);

// The first spelling of such a name.
std::string usual_spelling(const std::string& name);

}  // namespace ringlet::cli
