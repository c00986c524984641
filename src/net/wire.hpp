// Packs values into a control message, and unpacks them with every length checked.
#pragma once

#include <bit>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/error.hpp"

namespace ringlet::core {

static_assert(std::endian::native == std::endian::little, "the wire format is little-endian");

// Without padding, which would leak memory and which no two compilers need agree on.
template <typename T>
concept Plain = std::has_unique_object_representations_v<T> && !std::is_pointer_v<T>;

// What a Reader's error says.
inline constexpr std::string_view malformed_message = "it sent a malformed message";

// In a handler, around the reading of what `peer` sent. Throws the same error, but one about a
// malformed message now blames that peer.
[[noreturn]] inline void rethrow_from(int peer) {
  try {
    throw;
  } catch (const Error& error) {
    if (error.what() != malformed_message || !error.ranks().empty()) throw;
    throw Error(error.code(), error.what(), {peer});
  }
}

class Writer {
 public:
  template <Plain T>
  Writer& put(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }
  Writer& put_text(std::string_view text) {
    put(static_cast<std::uint32_t>(text.size()));
    bytes_ += text;
    return *this;
  }
  template <Plain T>
  Writer& put_list(const std::vector<T>& items) {
    return put_text({reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)});
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <Plain T>
  T get() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }
  // A number from `lowest` to `highest`.
  std::int32_t get_between(std::int32_t lowest, std::int32_t highest) {
    const auto value = get<std::int32_t>();
    require(value >= lowest && value <= highest);
    return value;
  }
  std::string get_text() { return std::string(take(get<std::uint32_t>())); }
  template <Plain T>
  std::vector<T> get_list() {
    Reader items(take(get<std::uint32_t>()));
    std::vector<T> list;
    while (!items.rest_.empty()) list.push_back(items.get<T>());
    return list;
  }

  static void require(bool well_formed) {
    if (!well_formed) fail(RINGLET_ERROR_PEER, "{}", malformed_message);
  }

 private:
  std::string_view take(std::size_t count) {
    require(count <= rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace ringlet::core
