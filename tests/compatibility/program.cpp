// Uses the released C++ wrapper and ringlet::Reducer, between two ranks on threads.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <ringlet/ddp.hpp>
#include <ringlet/ringlet.hpp>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace ringlet;
using Floats = std::vector<float>;

void expect(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::_Exit(1);
}

// The value is followed by bytes that no field may take for its value, or overwrite.
template <typename T>
struct Guarded {
  T value;
  unsigned char after[64];

  template <typename Make>
  explicit Guarded(Make make) : value((std::memset(after, 0xff, sizeof after), make())) {}
};

void use_the_wrapper(const Communicator& comm) {
  const auto rank = static_cast<float>(comm.rank());
  std::vector<float, Allocator<float>> values{1 + rank, 10 + rank};
  Request request;
  comm.all_reduce(values, RINGLET_PREMUL_SUM,
                  {.request = &request, .label = "scaled", .timeout = 90, .scale = 2 + rank});
  request.wait();
  expect(values[0] == 8 && values[1] == 53, "all_reduce");

  const std::vector<std::size_t> counts{1, 2};
  const Floats own = comm.rank() == 0 ? Floats{4} : Floats{5, 6};
  Floats all(3, -1);
  comm.split(0, comm.rank()).all_gatherv(own, all, {counts});
  expect(all == Floats{4, 5, 6}, "all_gatherv");

  try {
    comm.broadcast(all, 2);
    expect(false, "a root out of range is refused");
  } catch (const Error& error) {
    expect(error.code() == RINGLET_ERROR_INVALID_ARGUMENT, error.what());
  }
}

void use_the_reducer(const Communicator& comm) {
  const auto rank = static_cast<float>(comm.rank());
  const std::vector<Gradient> gradients{{"weight", 3}, {"bias", 2, RINGLET_FLOAT64}, {"unused", 1}};
  const Guarded<ReducerOptions> options([] {
    return ReducerOptions{.model = "released", .bucket_bytes = 16, .first_bucket_bytes = 12};
  });
  Guarded<Reducer> guarded([&] { return Reducer(comm.get(), gradients, options.value); });
  Reducer& reducer = guarded.value;
  expect(reducer.bucket_count() >= 2 && reducer.memory() != nullptr, "the buckets");
  const Output bias = reducer.slot(1);
  expect(bias.count == 2 && bias.type == RINGLET_FLOAT64, "the slot's shape");

  for (const float pass : {0.0F, 100.0F}) {
    const Floats weight{pass + 2 * rank, 4 + 4 * rank, 8 - 2 * rank};
    reducer.ready(0, weight);
    static_cast<double*>(reducer.slot(1).data)[1] = pass + 6 * rank;
    reducer.ready(1);
    reducer.skip(2);
    expect(reducer.finish() == std::vector{true, true, false}, "which gradients were used");
    const auto* average = static_cast<const float*>(reducer.slot(0).data);
    expect(Floats(average, average + 3) == Floats{pass + 1, 6, 7}, "the weight's average");
    expect(static_cast<double*>(reducer.slot(1).data)[1] == pass + 3, "the bias's average");
  }
  reducer.reset();
  for (const unsigned char byte : guarded.after) expect(byte == 0xff, "the Reducer's size");
}

void run_rank(const ringlet_id_t& id, int rank, const ringlet_config_t& config) try {
  const Communicator comm(id, rank, 2, &config);
  use_the_wrapper(comm);
  use_the_reducer(comm);
} catch (const std::exception& error) {
  expect(false, error.what());
}

}  // namespace

int main() try {
  const char* const settings[] = {"RINGLET_SOCKET_IFNAME=lo", nullptr};
  const ringlet_config_t config{sizeof config, 90, nullptr, settings};
  const ringlet_id_t id = create_id(&config);
  const std::jthread other([&] { run_rank(id, 1, config); });
  run_rank(id, 0, config);
} catch (const std::exception& error) {
  expect(false, error.what());
}
