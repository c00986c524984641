// Part of ringlet.hpp: typed views of a caller's buffers, and an allocator of mappable memory.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <new>
#include <ranges>
#include <type_traits>

#include "ringlet/error.hpp"

namespace ringlet {

// RINGLET_TYPE_ENUM_LIMIT for a type that Ringlet does not know. Specialise it for your own, such
// as a class for bfloat16.
template <typename T>
inline constexpr ringlet_type_t type_of = [] {
  if (std::is_same_v<T, bool>) return RINGLET_BOOL;
  if (std::is_same_v<T, float>) return RINGLET_FLOAT32;
  if (std::is_same_v<T, double>) return RINGLET_FLOAT64;
  if (std::is_same_v<T, std::byte>) return RINGLET_UINT8;
  if (!std::is_integral_v<T> || sizeof(T) > 8) return RINGLET_TYPE_ENUM_LIMIT;
  return static_cast<ringlet_type_t>(2 * std::countr_zero(sizeof(T)) +
                                     (std::is_signed_v<T> ? 0 : 1));
}();

// Made from any contiguous range, such as a vector or a span, or from a pointer, a count and a
// type.
template <typename Void>
struct View {
  Void* data = nullptr;
  std::size_t count = 0;
  ringlet_type_t type = RINGLET_UINT8;

  View() = default;
  View(Void* data, std::size_t count, ringlet_type_t type) : data(data), count(count), type(type) {}

  template <typename Other>
  requires std::is_convertible_v<Other*, Void*> View(View<Other> other)
      : View(other.data, other.count, other.type) {}

  // Not from a temporary container, which an asynchronous call would outlive.
  // NOLINTBEGIN(bugprone-forwarding-reference-overload): a View is no range
  template <std::ranges::contiguous_range Range>
  requires std::ranges::borrowed_range<Range> View(Range&& range)
      : View(std::ranges::data(range), std::ranges::size(range),
             type_of<std::ranges::range_value_t<Range>>) {
    static_assert(type_of<std::ranges::range_value_t<Range>> != RINGLET_TYPE_ENUM_LIMIT,
                  "specialise ringlet::type_of for this element type");
  }
  // NOLINTEND(bugprone-forwarding-reference-overload)

  void require(const char* name, ringlet_type_t wanted_type, std::size_t wanted_count) const {
    if (type == wanted_type && count == wanted_count) return;
    const auto text = [](ringlet_type_t element, std::size_t length) {
      return std::string(ringlet_type_name(element)) + "[" + std::to_string(length) + "]";
    };
    throw Error(RINGLET_ERROR_INVALID_ARGUMENT, std::string(name) + " is " + text(type, count) +
                                                    ", but must be " +
                                                    text(wanted_type, wanted_count));
  }
};

using Input = View<const void>;
using Output = View<void>;

// For containers in memory from ringlet_mem_alloc. Each allocation takes whole pages.
template <typename T>
struct Allocator {
  using value_type = T;

  Allocator() = default;
  template <typename Other>
  Allocator(const Allocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    if (count > SIZE_MAX / sizeof(T)) throw std::bad_array_new_length();
    void* memory = nullptr;
    check(ringlet_mem_alloc(count * sizeof(T), &memory));
    return static_cast<T*>(memory);
  }
  void deallocate(T* memory, std::size_t /*count*/) { ringlet_mem_free(memory); }
  bool operator==(const Allocator&) const = default;
};

}  // namespace ringlet
