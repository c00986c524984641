// A rank that makes calls of many kinds and sizes, and checks every result, until a file exists:
//   traffic SEED STOP_FILE
// Rank 0 prints a dot once the job is set up, and one after each call. A wrong result gives the
// exit status 3, and an error 1. Every fourth call broadcasts a text that a capture can be searched
// for.
#include <unistd.h>

#include <cstdio>
#include <random>
#include <ringlet/ringlet.hpp>
#include <string>
#include <vector>

namespace {

using Values = std::vector<std::uint32_t>;

std::uint32_t value_of(std::uint32_t call, int rank, std::size_t index) {
  return static_cast<std::uint32_t>(call + 7 * index + 1000003 * std::size_t(rank)) * 2654435761U;
}

bool call_once(const ringlet::Communicator& comm, std::uint32_t call, std::minstd_rand& random) {
  const int rank = comm.rank();
  const int size = comm.size();
  const std::size_t count = 1 + random() % (std::size_t{1} << (8 + random() % 11));
  Values own(count);
  for (std::size_t i = 0; i < count; ++i) own[i] = value_of(call, rank, i);
  Values got(count);
  Values expected(count);
  if (call % 4 == 0) {
    const std::string text = "a text in the clear";
    std::string copy = rank == 0 ? text : std::string(text.size(), '?');
    comm.broadcast({copy.data(), copy.size(), RINGLET_UINT8}, 0);
    return copy == text;
  }
  if (call % 4 == 1) {
    const int before = (rank + size - 1) % size;
    ringlet::Request receive;
    comm.recv(got, before, {.request = &receive});
    comm.send(own, (rank + 1) % size);
    own.assign(count, 0);
    receive.wait();
    for (std::size_t i = 0; i < count; ++i) expected[i] = value_of(call, before, i);
    return got == expected;
  }
  call % 4 == 2 ? comm.all_reduce(own, got) : comm.all_reduce(got = own);
  for (std::size_t i = 0; i < count; ++i) {
    for (int other = 0; other < size; ++other) expected[i] += value_of(call, other, i);
  }
  return got == expected;
}

}  // namespace

int main(int count, char** words) {
  if (count != 3) return 2;
  try {
    std::minstd_rand random(std::stoul(words[1]) + 1);
    const auto comm = ringlet::Communicator::from_environment();
    for (std::uint32_t call = 0;; ++call) {
      if (comm.rank() == 0 && write(STDOUT_FILENO, ".", 1) != 1) return 2;
      if (!call_once(comm, call, random)) return 3;
      Values stop{comm.rank() == 0 && access(words[2], F_OK) == 0 ? 1U : 0U};
      if (call % 4 != 3) continue;
      comm.all_reduce(stop);
      if (stop[0] != 0) return 0;
      usleep(10000);
    }
  } catch (const ringlet::Error& error) {
    std::fprintf(stderr, "%zu ranks at fault: %s\n", error.ranks().size(), error.what());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return 1;
}
