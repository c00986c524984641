#include "net/send_queue.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <deque>
#include <random>

using namespace ringlet::core;

TEST_CASE("a send queue gives back what was added, however it is lent, recalled and dropped") {
  std::minstd_rand random(1);
  const auto byte_at = [](std::uint64_t position) {
    return static_cast<std::byte>(position * 31 + position / 253);
  };
  SendQueue queue;
  std::deque<std::vector<std::byte>> lent;  // those with tags from `recalled` + 1 on
  std::uint64_t recalled = 0;
  for (int step = 0; step < 3000; ++step) {
    std::vector<std::byte> bytes(random() % (random() % 4 == 0 ? 20000 : 100));
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = byte_at(queue.end() + i);
    if (random() % 3 == 0) {
      lent.push_back(std::move(bytes));
      queue.lend(lent.back(), recalled + lent.size());
    } else {
      queue.append(bytes);
    }
    if (random() % 3 == 0)
      queue.drop_before(queue.front() + random() % (queue.end() - queue.front() + 1));
    if (!lent.empty() && random() % 4 == 0) queue.recall(recalled + 1);
    for (; !lent.empty() && !queue.holds(recalled + 1); ++recalled) {
      std::ranges::fill(lent.front(), std::byte{0});
      lent.pop_front();
    }

    std::size_t wrong = 0;
    for (std::uint64_t position = queue.front(); position < queue.end();) {
      iovec parts[3];
      const std::size_t count = queue.gather(position, parts);
      REQUIRE_GT(count, 0);
      for (const iovec& part : std::span(parts, count)) {
        for (const std::byte each : std::span(static_cast<std::byte*>(part.iov_base), part.iov_len))
          wrong += each != byte_at(position++) ? 1 : 0;
      }
    }
    REQUIRE_EQ(wrong, 0);
  }
}
