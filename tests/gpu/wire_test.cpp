// Wire formats on GPU memory give the host's bits, which tests/wire holds to their bounds.
#include "gpu.hpp"
#include "wire/samples.hpp"

using namespace ringlet;
using namespace ringlet::test;

namespace {

void compare(Communicator& comm, const Gpu& gpu, core::Type type, core::WireFormat format,
             int turn) {
  const bool scatters = turn % 3 == 0;
  const std::size_t block = turn % 2 == 0 ? 3 : 1237 / comm.size();
  const std::size_t count = block * comm.size();
  std::vector<double> values = samples(type, spreads[turn / 2 % 3], count, 10 * turn + comm.rank());
  if (turn % 5 == 0 && comm.rank() == 1) values.back() = INFINITY;
  Bytes input = pack(type, values);
  Bytes output(input.size() / (scatters ? comm.size() : 1));
  std::vector<float> residual(count, 0.25F);
  const std::span gpu_input = gpu.put(input, turn % 4 * size_of(type));
  const std::span gpu_output = gpu.put(output, 1 << 20);
  const std::span gpu_residual = gpu.put(residual, 2 << 20);

  const auto call = [&](std::span<std::byte> from, std::span<std::byte> to, float* errors) {
    const auto view = [&](std::span<std::byte> bytes) {
      return Output(bytes.data(), bytes.size() / size_of(type), static_cast<ringlet_type_t>(type));
    };
    const Options options{.stream = gpu.stream,
                          .wire = static_cast<ringlet_wire_t>(static_cast<int>(format) + 1),
                          .residual = errors};
    if (scatters) return comm.reduce_scatter(view(from), view(to), RINGLET_SUM, options);
    comm.all_reduce(view(from), view(to), RINGLET_AVERAGE, options);
  };
  call(input, output, residual.data());
  call(gpu_input, gpu_output, gpu_residual.data());
  REQUIRE(gpu.get(gpu_output) == output);
  REQUIRE(gpu.get(gpu_residual) == residual);
}

}  // namespace

TEST_CASE("a wire format gives the host's bits and residuals") {
  // Which rank owns an element follows from the pieces, which are alike only if they are small.
  for (const auto& [route, ranks] : {std::pair(routes[0], 3), {routes[5], 2}, {routes[0], 9}}) {
    run_on_gpus(route.kind, ranks, route.settings({"RINGLET_PIECE_SIZE=1K"}),
                [](Communicator& comm, Gpu& gpu) {
                  int turn = comm.size();
                  for (const core::WireFormat format : narrow_formats) {
                    for (const core::Type type : narrowed_types) {
                      INFO(comm.size(), " ranks, turn ", turn);
                      if (narrows(format, type, core::Op::sum))
                        compare(comm, gpu, type, format, turn++);
                    }
                  }
                });
  }
}

TEST_CASE("a residual on the host is refused for a call on a GPU") {
  run_on_gpus(Ranks::threads, 2, {}, [](Communicator& comm, Gpu& gpu) {
    std::vector<float> host(100);
    expect_error(RINGLET_ERROR_INVALID_ARGUMENT, {"options->residual", "same memory"}, [&] {
      comm.all_reduce(gpu.put(host), RINGLET_SUM,
                      {.stream = gpu.stream, .wire = RINGLET_WIRE_INT8, .residual = host.data()});
    });
  });
}
