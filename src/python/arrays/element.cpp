#include "element.hpp"

#include <bit>

namespace ringlet::python {
namespace {

static_assert(std::endian::native == std::endian::little, "a format's '<' is taken as native");

std::optional<Element> integer(std::size_t bytes, bool is_signed) {
  if (!std::has_single_bit(bytes) || bytes > 8) return std::nullopt;
  return Element{static_cast<ringlet_type_t>(2 * std::countr_zero(bytes) + (is_signed ? 0 : 1))};
}

std::optional<Element> floating(std::size_t bytes, std::size_t parts) {
  if (bytes == 2 * parts) return Element{RINGLET_FLOAT16, parts};
  if (bytes == 4 * parts) return Element{RINGLET_FLOAT32, parts};
  if (bytes == 8 * parts) return Element{RINGLET_FLOAT64, parts};
  return std::nullopt;
}

std::optional<Element> if_sized(ringlet_type_t type, std::size_t bytes) {
  return ringlet_type_size(type) == bytes ? std::optional(Element{type}) : std::nullopt;
}

}  // namespace

std::string Element::name() const {
  return parts == 1 ? ringlet_type_name(type) : "complex" + std::to_string(8 * bytes());
}

std::optional<Element> element_of_format(std::string_view format, std::size_t bytes) {
  if (format.starts_with('@') || format.starts_with('=') || format.starts_with('<'))
    format.remove_prefix(1);
  if (format == "Zf" || format == "Zd") return floating(bytes, 2);
  if (format.size() != 1) return std::nullopt;
  const auto is_among = [&](std::string_view letters) {
    return letters.find(format[0]) != std::string_view::npos;
  };
  if (is_among("fde")) return floating(bytes, 1);
  if (is_among("bhilqn")) return integer(bytes, true);
  if (is_among("BHILQNc")) return integer(bytes, false);
  return format == "?" ? if_sized(RINGLET_BOOL, bytes) : std::nullopt;
}

std::optional<Element> element_of_dlpack(nanobind::dlpack::dtype type) {
  using Code = nanobind::dlpack::dtype_code;
  if (type.lanes != 1 || type.bits % 8 != 0) return std::nullopt;
  const std::size_t bytes = type.bits / 8;
  switch (static_cast<Code>(type.code)) {
    case Code::Int:
      return integer(bytes, true);
    case Code::UInt:
      return integer(bytes, false);
    case Code::Float:
      return floating(bytes, 1);
    case Code::Complex:
      return floating(bytes, 2);
    case Code::Bfloat:
      return if_sized(RINGLET_BFLOAT16, bytes);
    case Code::Bool:
      return if_sized(RINGLET_BOOL, bytes);
    case Code::Float8_E4M3FN:
      return if_sized(RINGLET_FLOAT8_E4M3, bytes);
    case Code::Float8_E5M2:
      return if_sized(RINGLET_FLOAT8_E5M2, bytes);
    default:
      return std::nullopt;
  }
}

std::optional<Element> element_of_name(std::string_view name) {
  if (name == "bfloat16") return Element{RINGLET_BFLOAT16};
  if (name == "float8_e4m3fn") return Element{RINGLET_FLOAT8_E4M3};
  if (name == "float8_e5m2") return Element{RINGLET_FLOAT8_E5M2};
  return std::nullopt;
}

}  // namespace ringlet::python
