#include "arguments.hpp"

namespace ringlet::python {
namespace {

// More than any array has, and so few that no sum of counts overflows.
constexpr std::int64_t most_elements = std::int64_t{1} << 48;

std::vector<std::size_t> read_list(nb::handle list, const std::string& name, int ranks) {
  std::vector<std::size_t> numbers;
  const std::string entry = "an entry in " + name;
  if (PySequence_Check(list.ptr()) == 0)
    refuse(name + " is " + shown(list) + ", but must have a number for each rank");
  for (const nb::handle item : list)
    numbers.push_back(read_integer(item, entry.c_str(), 0, most_elements));
  if (std::ssize(numbers) != ranks) {
    refuse(name + " has " + std::to_string(numbers.size()) +
           " entries, but needs one for each of " + std::to_string(ranks) + " ranks");
  }
  return numbers;
}

// The value from `first` to `last` that the C API calls `given`.
template <typename Value>
Value read_choice(nb::handle given, const char* name, Value first, Value last,
                  const char* (*name_of)(Value)) {
  Py_ssize_t size = 0;
  const char* const text =
      PyUnicode_Check(given.ptr()) != 0 ? PyUnicode_AsUTF8AndSize(given.ptr(), &size) : "";
  if (text == nullptr) throw nb::python_error();
  for (int value = first; value <= last; ++value) {
    if (std::string_view(text, size) == name_of(static_cast<Value>(value)))
      return static_cast<Value>(value);
  }
  std::string names = name_of(first);
  for (int value = first + 1; value <= last; ++value)
    names += std::string(", ") + name_of(static_cast<Value>(value));
  refuse(name + (" is " + shown(given)) + ", which is none of " + names);
}

}  // namespace

std::string read_text(nb::handle text, const char* name) {
  if (PyUnicode_Check(text.ptr()) == 0)
    refuse(name + (" is " + shown(text)) + ", but must be a str");
  Py_ssize_t size = 0;
  const char* const bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (bytes == nullptr) throw nb::python_error();
  std::string whole(bytes, size);
  if (whole.find('\0') != std::string::npos) refuse(name + std::string(" has a null character"));
  return whole;
}

double read_timeout(nb::handle seconds) {
  double number = 0;
  if (!seconds.is_none() && !(nb::try_cast(seconds, number) && number > 0))
    refuse("timeout is " + shown(seconds) + ", but must be None or more than 0 seconds");
  return number;
}

void require_size(const Array& array, std::size_t size, const char* reason) {
  if (array.size == size) return;
  refuse(array.name + (" has " + std::to_string(array.size)) + " elements, but needs " +
         std::to_string(size) + ", " + reason);
}

Stream read_stream(nb::handle stream) {
  if (stream.is_none()) return std::nullopt;
  nb::object handle = nb::borrow(stream);
  if (nb::hasattr(stream, "__cuda_stream__")) {
    handle = stream.attr("__cuda_stream__")()[1];
  } else {
    const nb::object cupy = nb::getattr(stream, "ptr", stream);
    handle = nb::getattr(stream, "cuda_stream", cupy);
  }
  std::uintptr_t number = 0;
  if (!nb::try_cast(handle, number))
    refuse("stream is " + shown(stream) + ", but must be a CUDA stream or its handle");
  return reinterpret_cast<void*>(number);
}

std::int64_t read_integer(nb::handle number, const char* name, std::int64_t least,
                          std::int64_t most) {
  std::int64_t value = 0;
  if (PyIndex_Check(number.ptr()) != 0 && nb::try_cast(number, value) && least <= value &&
      value <= most) {
    return value;
  }
  const std::string range = most >= most_elements
                                ? std::to_string(least) + " or more"
                                : "from " + std::to_string(least) + " to " + std::to_string(most);
  refuse(name + (" is " + shown(number)) + ", but must be a whole number, " + range);
}

ringlet_op_t read_op(nb::handle name) {
  return read_choice(name, "op", RINGLET_SUM, RINGLET_BIT_XOR, &ringlet_op_name);
}

ringlet_wire_t read_wire(nb::handle name) {
  return read_choice(name, "wire", RINGLET_WIRE_EXACT, RINGLET_WIRE_INT4, &ringlet_wire_name);
}

Blocks read_blocks(const Array& array, nb::handle counts, nb::handle offsets, int ranks,
                   const char* prefix) {
  const std::string counts_name = prefix + std::string("counts");
  Blocks blocks{read_list(counts, counts_name, ranks)};
  if (!offsets.is_none())
    blocks.offsets = read_list(offsets, prefix + std::string("offsets"), ranks);
  std::size_t end = 0;
  for (int peer = 0; peer < ranks; ++peer) {
    if (offsets.is_none()) blocks.offsets.push_back(end);
    end = blocks.offsets[peer] + blocks.counts[peer];
    if (blocks.counts[peer] > 0 && end > array.size) {
      refuse(array.name + (" has " + std::to_string(array.size)) +
             " elements, but the block of rank " + std::to_string(peer) + " ends at " +
             std::to_string(end));
    }
  }
  if (offsets.is_none()) require_size(array, end, ("the sum of " + counts_name).c_str());
  for (std::vector<std::size_t>* numbers : {&blocks.counts, &blocks.offsets}) {
    for (std::size_t& number : *numbers) number *= array.element.parts;
  }
  return blocks;
}

}  // namespace ringlet::python
