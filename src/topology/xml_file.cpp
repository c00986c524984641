#include "topology/xml_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace ringlet::core {
namespace {

constexpr std::size_t max_file_bytes = std::size_t{64} << 20;
// The readers recurse, so the depth is limited to protect the stack.
constexpr int max_depth = 100;

struct DepthLimit : pugi::xml_tree_walker {
  bool for_each(pugi::xml_node& /*node*/) override { return depth() < max_depth; }
};

}  // namespace

XmlFile::XmlFile(std::string path) : path_(std::move(path)), text_(read()) {
  if (trim(text_).empty()) refuse("it is empty");
  const pugi::xml_parse_result result = document_.load_buffer(text_.data(), text_.size());
  is_utf8_ = result.encoding == pugi::encoding_utf8;
  if (root().empty()) refuse("it is not XML; `lstopo FILE.xml` writes a file that fits");
  if (!result) {
    const std::string closer = fmt::format("</{}", root().name());
    if (is_utf8_ && text_.find(closer) == std::string::npos) {
      refuse(fmt::format("it is cut short: {} is missing", quote(closer + ">")));
    }
    refuse(fmt::format("{}its XML is damaged: {}", line_at(result.offset), result.description()));
  }
  if (!root().next_sibling(root().name()).empty()) refuse("it describes more than one machine");
  if (DepthLimit limit; !document_.traverse(limit)) {
    refuse(fmt::format("its elements nest more than {} deep", max_depth));
  }
}

void XmlFile::refuse(std::string_view cause) const {
  core::refuse("cannot use the topology file {}: {}", quote(path_), cause);
}

void XmlFile::refuse(pugi::xml_node where, std::string_view cause) const {
  refuse(line_at(where.offset_debug()).append(cause));
}

std::string XmlFile::read() const {
  const Descriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) refuse(system_reason(errno));
  std::string text;
  for (char buffer[16384]; text.size() <= max_file_bytes;) {
    const ssize_t count = ::read(file.get(), buffer, sizeof(buffer));
    if (count == 0) return text;
    if (count > 0) text.append(buffer, count);
    if (count < 0 && errno != EINTR) refuse(system_reason(errno));
  }
  refuse("it is larger than " + format_bytes(max_file_bytes));
}

// The parser's offsets are into its own UTF-8 copy.
std::string XmlFile::line_at(std::ptrdiff_t offset) const {
  if (!is_utf8_ || offset < 0) return "";
  const std::string_view before = std::string_view(text_).substr(0, offset);
  return fmt::format("line {}: ", std::ranges::count(before, '\n') + 1);
}

}  // namespace ringlet::core
