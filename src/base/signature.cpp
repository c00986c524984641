#include "base/signature.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace ringlet::core {

const char* name_of(Collective collective) {
  static constexpr const char* names[collective_count] = {
      "all_reduce",     "reduce",     "broadcast", "gather",   "scatter",     "all_gather",
      "reduce_scatter", "all_to_all", "gatherv",   "scatterv", "all_gatherv", "reduce_scatterv",
      "all_to_allv",    "barrier",    "send",      "recv"};
  return names[static_cast<int>(collective)];
}

std::uint32_t label_hash(std::string_view label) {
  if (label.empty()) return 0;
  const std::uint64_t hash = hash_text(label);
  const auto folded = static_cast<std::uint32_t>(hash ^ (hash >> 32));
  return folded == 0 ? 1 : folded;
}

std::string describe(const Signature& signature, std::string_view label) {
  if (static_cast<int>(signature.collective) >= collective_count ||
      static_cast<int>(signature.type) >= type_count ||
      static_cast<int>(signature.op) >= op_count ||
      static_cast<int>(signature.wire) >= wire_format_count) {
    return "a call that this version does not know";
  }
  std::string details;
  const auto add = [&](const std::string& text) {
    details += (details.empty() ? "" : ", ") + text;
  };
  if (signature.collective != Collective::barrier) {
    add(fmt::format("{}[{}]", name_of(signature.type), signature.count));
  }
  if (is_reducing(signature.collective)) add(name_of(signature.op));
  if (is_rooted(signature.collective)) add(fmt::format("root {}", signature.root));
  if (signature.wire != WireFormat::exact) add(fmt::format("sent as {}", name_of(signature.wire)));
  if (signature.memory != MemoryKind::host) add("on a GPU");
  if (signature.label != 0) {
    add(signature.label == label_hash(label) ? "label " + quote(label) : "another label");
  }
  return fmt::format("{}({})", name_of(signature.collective), details);
}

}  // namespace ringlet::core
