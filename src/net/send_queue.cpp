#include "net/send_queue.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace ringlet::core {
namespace {

constexpr std::size_t least_capacity = 4096;
// Once this much has been dropped, the rest moves to the buffer's start, which is still cached.
constexpr std::size_t least_gain = 32 << 10;

}  // namespace

void SendQueue::append(std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  make_room(bytes.size());
  std::memcpy(at(end_), bytes.data(), bytes.size());
  end_ += bytes.size();
}

void SendQueue::lend(std::span<const std::byte> bytes, std::uint64_t tag) {
  if (bytes.empty()) return;
  make_room(bytes.size());
  loans_.push_back({end_, bytes, tag});
  end_ += bytes.size();
}

void SendQueue::recall(std::uint64_t tag) {
  std::erase_if(loans_, [&](const Loan& loan) {
    if (loan.tag <= tag) std::memcpy(at(loan.start), loan.bytes.data(), loan.bytes.size());
    return loan.tag <= tag;
  });
}

void SendQueue::drop_before(std::uint64_t position) {
  front_ = std::max(front_, position);
  std::erase_if(loans_, [&](const Loan& loan) { return loan.start + loan.bytes.size() <= front_; });
  if (loans_.empty() || loans_.front().start >= front_) return;
  Loan& first = loans_.front();
  first = {front_, first.bytes.subspan(front_ - first.start), first.tag};
}

std::size_t SendQueue::gather(std::uint64_t position, std::span<iovec> parts) const {
  std::size_t count = 0;
  // Adds the stretch that ends at `stop`, whose byte at `start` lies at `data`.
  const auto add = [&](const std::byte* data, std::uint64_t start, std::uint64_t stop) {
    if (position >= stop || count == parts.size()) return;
    parts[count++] = {const_cast<std::byte*>(data) + (position - start), stop - position};
    position = stop;
  };
  for (const Loan& loan : loans_) {
    add(buffer_.data(), origin_, loan.start);
    add(loan.bytes.data(), loan.start, loan.start + loan.bytes.size());
  }
  add(buffer_.data(), origin_, end_);
  return count;
}

void SendQueue::make_room(std::size_t bytes) {
  std::size_t copied = end_ - front_;
  for (const Loan& loan : loans_) copied -= loan.bytes.size();
  if (has_room(bytes) && front_ - origin_ < std::max(least_gain, 4 * copied)) return;
  const std::size_t wanted = std::max(2 * (end_ - front_ + bytes), least_capacity);
  if (has_room(bytes) || wanted <= buffer_.size()) return move_to(buffer_.data());
  Mapping larger(std::bit_ceil(wanted));
  move_to(larger.data());
  buffer_ = std::move(larger);
}

void SendQueue::move_to(std::byte* place) {
  std::uint64_t start = front_;
  const auto move_up_to = [&](std::uint64_t stop) {
    if (stop > start) std::memmove(place + (start - front_), at(start), stop - start);
  };
  for (const Loan& loan : loans_) {
    move_up_to(loan.start);
    start = loan.start + loan.bytes.size();
  }
  move_up_to(end_);
  origin_ = front_;
}

}  // namespace ringlet::core
