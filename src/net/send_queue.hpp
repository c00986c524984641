// The bytes of a stream that the other host has not acknowledged, kept so that they can be sent
// again. A position counts bytes from the start of the stream.
//
// Long stretches are *lent*: they stay in their owner's memory, and are copied only if the owner
// wants that back before they are acknowledged.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <span>
#include <vector>

#include "base/mapping.hpp"

namespace ringlet::core {

class SendQueue {
 public:
  std::uint64_t front() const { return front_; }
  std::uint64_t end() const { return end_; }
  bool empty() const { return front_ == end_; }
  // Whether that much can be added without moving anything.
  bool has_room(std::size_t bytes) const { return end_ - origin_ + bytes <= buffer_.size(); }

  void append(std::span<const std::byte> bytes);
  // A tag is at least as high as the one before.
  void lend(std::span<const std::byte> bytes, std::uint64_t tag);
  // These two concern every loan up to that tag. A recall allocates nothing.
  bool holds(std::uint64_t tag) const { return !loans_.empty() && loans_.front().tag <= tag; }
  void recall(std::uint64_t tag);

  void drop_before(std::uint64_t position);
  // Describes what follows `position`, as far as `parts` allows. Gives how many it has filled.
  std::size_t gather(std::uint64_t position, std::span<iovec> parts) const;

 private:
  struct Loan {
    std::uint64_t start;
    std::span<const std::byte> bytes;
    std::uint64_t tag;
  };

  std::byte* at(std::uint64_t position) const { return buffer_.data() + (position - origin_); }
  void make_room(std::size_t bytes);
  void move_to(std::byte* place);

  // It has a place for every byte from origin_ on. That of a loan is untouched until a recall, and
  // so costs no memory, which malloc does not promise.
  Mapping buffer_;
  std::uint64_t origin_ = 0;
  std::uint64_t front_ = 0;
  std::uint64_t end_ = 0;
  std::vector<Loan> loans_;  // in order
};

}  // namespace ringlet::core
