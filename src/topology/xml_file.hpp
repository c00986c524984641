// A topology file as well-formed XML, however an editor or a formatter has saved it.
#pragma once

#include <pugixml.hpp>
#include <string>
#include <string_view>

namespace ringlet::core {

class XmlFile {
 public:
  // Refuses a file that cannot be read, is not XML, or nests deeper than any machine does.
  explicit XmlFile(std::string path);

  pugi::xml_node root() const { return document_.document_element(); }

  // Both name the file.
  [[noreturn]] void refuse(std::string_view cause) const;
  [[noreturn]] void refuse(pugi::xml_node where, std::string_view cause) const;

 private:
  std::string read() const;
  std::string line_at(std::ptrdiff_t offset) const;

  std::string path_;
  std::string text_;
  pugi::xml_document document_;
  bool is_utf8_ = true;
};

}  // namespace ringlet::core
