#include "bench/gpu/team.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <future>

namespace ringlet::bench {
namespace {

// From 1 to 16, with no short period.
std::uint32_t term(int rank, std::size_t index) {
  const std::uint64_t mixed = (index * most_ranks + rank + 1) * 0x9e37'79b9'7f4a'7c15;
  return 1 + ((mixed ^ mixed >> 32) * 0x9e37'79b9'7f4a'7c15 >> 60);
}

// The sum of the inputs of ranks `first` to `end` - 1.
std::vector<std::byte> sum_of(const Recipe& recipe, int first, int end) {
  std::vector<std::byte> bytes(recipe.bytes);
  const std::size_t size = ringlet_type_size(recipe.type);
  for (std::size_t index = 0; index < bytes.size() / size; ++index) {
    std::uint32_t sum = 0;
    for (int rank = first; rank < end; ++rank) sum += term(rank, index);
    const auto whole = std::bit_cast<std::uint32_t>(static_cast<float>(sum));
    const auto upper_half = static_cast<std::uint16_t>(whole >> 16);
    if (size == sizeof whole) std::memcpy(&bytes[index * size], &whole, sizeof whole);
    if (size != sizeof whole) std::memcpy(&bytes[index * size], &upper_half, sizeof upper_half);
  }
  return bytes;
}

template <typename Ranks, typename Body>
void on_threads(Ranks& ranks, const Body& body) {
  std::vector<std::future<void>> threads;
  threads.reserve(ranks.size());
  for (auto& rank : ranks) threads.push_back(std::async(std::launch::async, body, std::ref(rank)));
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace

Team::Team(Recipe recipe) : recipe_(std::move(recipe)) {
  const int size = static_cast<int>(recipe_.gpus.size());
  for (int number = 0; number < size; ++number) {
    Rank& rank = ranks_.emplace_back(number, recipe_.gpus[number]);
    rank.input = rank.gpu.allocate(recipe_.bytes, recipe_.registered);
    rank.output = rank.gpu.allocate(recipe_.bytes, recipe_.registered);
  }
  const std::string blocks = fmt::format("RINGLET_GPU_BLOCKS={}", recipe_.blocks);
  const char* settings[] = {"RINGLET_SOCKET_IFNAME=lo", "RINGLET_TIMEOUT=30",
                            recipe_.blocks != 0 ? blocks.c_str() : nullptr, nullptr};
  ringlet_config_t config = RINGLET_CONFIG_INIT;
  config.settings = settings;
  const ringlet_id_t id = create_id(&config);
  on_threads(ranks_, [&](Rank& rank) {
    rank.gpu.upload(rank.input.get(), sum_of(recipe_, rank.number, rank.number + 1).data(),
                    recipe_.bytes);
    rank.comm = Communicator(id, rank.number, size, &config);
    if (!recipe_.registered) return;
    rank.comm.register_memory(rank.input.get(), recipe_.bytes);
    rank.comm.register_memory(rank.output.get(), recipe_.bytes);
  });
  sum_ = sum_of(recipe_, 0, size);
}

void Team::run(const Action& action) const {
  on_threads(ranks_, [&](const Rank& rank) {
    rank.gpu.enter();
    action(rank);
    rank.gpu.finish();
    rank.comm.throw_if_failed();
  });
}

Action Team::sum(std::size_t bytes) const {
  return [type = recipe_.type, count = bytes / ringlet_type_size(recipe_.type)](const Rank& rank) {
    rank.comm.all_reduce({rank.input.get(), count, type}, {rank.output.get(), count, type},
                         RINGLET_SUM, {.stream = rank.gpu.stream()});
  };
}

Action Team::pass(std::size_t bytes) const {
  return [bytes](const Rank& rank) {
    const Options options{.stream = rank.gpu.stream()};
    group([&] {
      rank.comm.send({rank.input.get(), bytes, RINGLET_UINT8}, rank.next(), options);
      rank.comm.recv({rank.output.get(), bytes, RINGLET_UINT8}, rank.previous(), options);
    });
  };
}

Action Team::copy(std::size_t bytes) const {
  return [bytes](const Rank& rank) {
    if (rank.number == 0) rank.gpu.copy(rank.output.get(), rank.input.get(), bytes);
  };
}

void Team::verify(const std::string& name, const Action& action, std::size_t bytes,
                  Expected expected) const {
  std::vector seen(bytes, std::byte{0xff});  // NaNs
  for (const Rank& rank : ranks_) rank.gpu.upload(rank.output.get(), seen.data(), bytes);
  run(action);
  std::vector<std::byte> sent(expected == Expected::sum ? 0 : bytes);
  const std::vector<std::byte>& right = expected == Expected::sum ? sum_ : sent;
  for (const Rank& rank : ranks_) {
    const Rank& sender = ranks_[rank.previous()];
    sender.gpu.download(sent.data(), sender.input.get(), sent.size());
    rank.gpu.download(seen.data(), rank.output.get(), bytes);
    if (std::memcmp(seen.data(), right.data(), bytes) == 0) continue;
    const std::size_t byte = std::ranges::mismatch(seen, right).in1 - seen.begin();
    throw std::runtime_error(fmt::format("{} gave rank {} a wrong result, first in element {}",
                                         name, rank.number,
                                         byte / ringlet_type_size(recipe_.type)));
  }
}

}  // namespace ringlet::bench
