// Whole calls in a wire format, within one host. tests/hosts/test_wire.py has those across hosts.
#include <numeric>

#include "samples.hpp"
#include "support/job.hpp"

using namespace ringlet;
using namespace ringlet::test;
using core::Type;
using core::WireFormat;

namespace {

ringlet_wire_t in_api(WireFormat format) {
  return static_cast<ringlet_wire_t>(static_cast<int>(format) + 1);
}

struct Case {
  Type type;
  WireFormat format;
  Spread spread;
  ringlet_op_t op;
  std::size_t count;

  std::vector<double> input(int rank) const { return samples(type, spread, count, count + rank); }
  Output view(std::vector<std::byte>& bytes) const {
    return {bytes.data(), bytes.size() / size_of(type), static_cast<ringlet_type_t>(type)};
  }

  // `got` is the result for the block of the input from `begin` on.
  void check(int ranks, const std::vector<double>& got, std::size_t begin, double roundings) const {
    std::vector<double> sums(got.size());
    std::vector<double> magnitudes(got.size());
    for (int rank = 0; rank < ranks; ++rank) {
      const std::vector<double> values = input(rank);
      for (std::size_t i = 0; i < got.size(); ++i) {
        sums[i] += values[begin + i];
        magnitudes[i] += largest_in_group(values, begin + i, begin, begin + got.size());
      }
    }
    const double divisor = op == RINGLET_AVERAGE ? ranks : 1;
    const double precision = type == Type::float32   ? 0x1p-20
                             : type == Type::float16 ? 0x1p-11
                                                     : 0x1p-8;
    for (std::size_t i = 0; i < got.size(); ++i) {
      const double wire = roundings * rounding_bound(format, magnitudes[i], magnitudes[i]);
      const double own = (magnitudes[i] + wire) * precision;
      const double tiny = type == Type::float16 ? 0x1p-25 : ranks * 0x1p-126;
      const bool is_zero = (begin + i) % 13 == 5;
      REQUIRE_LE(std::abs(got[i] - sums[i] / divisor), is_zero ? 0 : (wire + own) / divisor + tiny);
    }
  }
};

template <typename Check>
void for_each_case(Check check) {
  int turn = 0;
  for (const WireFormat format : narrow_formats) {
    for (const Type type : narrowed_types) {
      for (const Spread spread : spreads) {
        constexpr std::size_t counts[] = {1, 33, 1001, 63, 2719};
        const Case one{type, format, spread, ++turn % 2 == 0 ? RINGLET_SUM : RINGLET_AVERAGE,
                       counts[turn % 5]};
        INFO(std::string(name_of(format)), " ", std::string(name_of(type)), " ", one.count);
        if (narrows(format, type, core::Op::sum)) check(one);
      }
    }
  }
}

std::vector<float> narrow_sum(const Assignments& settings) {
  std::vector<float> result;
  run_threads(3, settings, [&](Communicator& comm) {
    const std::vector<double> drawn = samples(Type::float32, Spread::normal, 50, comm.rank());
    std::vector<float> values(drawn.begin(), drawn.end());
    comm.all_reduce(values, RINGLET_SUM, {.wire = RINGLET_WIRE_INT8});
    if (comm.rank() == 0) result = values;
  });
  return result;
}

}  // namespace

TEST_CASE("a narrow all_reduce is within its bound, and the same on all ranks") {
  for (const auto& [ranks, setting] : {std::pair(2, "RINGLET_PIECE_SIZE=320"),
                                       {3, "RINGLET_TRANSPORTS=tcp"},
                                       {10, "RINGLET_PIECE_SIZE=256"}}) {
    run_threads(ranks, {setting}, [&](Communicator& comm) {
      for_each_case([&](const Case& one) {
        std::vector<std::byte> bytes = pack(one.type, one.input(comm.rank()));
        comm.all_reduce(one.view(bytes), one.op, {.wire = in_api(one.format)});
        CHECK_EQ(std::string(ringlet_comm_algorithm(comm.get())), "narrow_direct");
        if (comm.rank() == 0) one.check(comm.size(), unpack(one.type, bytes), 0, 2.1);
        std::vector<std::byte> first = bytes;
        comm.broadcast(one.view(first), 0);
        REQUIRE(bytes == first);
      });
    });
  }
}

TEST_CASE("a narrow reduce_scatter, even or not, rounds once") {
  for (const int ranks : {2, 9}) {
    run_threads(ranks, {"RINGLET_PIECE_SIZE=256"}, [&](Communicator& comm) {
      for_each_case([&](Case one) {
        const bool even = one.spread != Spread::wide;
        std::vector<std::size_t> counts(ranks);
        for (int rank = 0; rank < ranks; ++rank)
          counts[rank] = one.count / 8 * (even ? 1 : rank % 3);
        one.count = std::accumulate(counts.begin(), counts.end(), std::size_t{0});
        std::vector<std::byte> input = pack(one.type, one.input(comm.rank()));
        std::vector<std::byte> output(counts[comm.rank()] * size_of(one.type));
        const Options options{.wire = in_api(one.format)};
        if (even) {
          comm.reduce_scatter(one.view(input), one.view(output), one.op, options);
        } else {
          comm.reduce_scatterv(one.view(input), {counts}, one.view(output), one.op, options);
        }
        one.check(ranks, unpack(one.type, output),
                  std::accumulate(counts.begin(), counts.begin() + comm.rank(), std::size_t{0}), 1);
      });
    });
  }
}

TEST_CASE("the instruction set and the transport change no bit of a narrow sum") {
  CHECK(narrow_sum({}) == narrow_sum({"RINGLET_SIMD=baseline", "RINGLET_TRANSPORTS=tcp"}));
}

TEST_CASE("one rank's infinity reaches all ranks") {
  run_threads(3, {}, [](Communicator& comm) {
    for (const WireFormat format : narrow_formats) {
      std::vector<float> values(1000, 1);
      if (comm.rank() == 1) values[3] = values[500] = values[999] = INFINITY;
      comm.all_reduce(values, RINGLET_AVERAGE, {.wire = in_api(format)});
      for (const int at : {3, 500, 999}) CHECK(!std::isfinite(values[at]));
      CHECK_EQ(values[200], doctest::Approx(1).epsilon(0.02));
    }
  });
}

TEST_CASE("other types, operators and calls, and the setting within a host, stay exact") {
  run_threads(2, {"RINGLET_WIRE=INT4"}, [](Communicator& comm) {
    const auto check = [&]<typename T>(T unit, const auto& call) {
      std::vector<T> values(50000);
      std::iota(values.begin(), values.end(), unit);
      const T times = call(values);
      for (std::size_t i = 0; i < values.size(); i += 7) REQUIRE_EQ(values[i], (i + 1) * times);
    };
    const auto all_reduce = [&](ringlet_op_t op, ringlet_wire_t wire, int times) {
      return [&, op, wire, times](auto& values) {
        comm.all_reduce(values, op, {.wire = wire});
        return times;
      };
    };
    check(1.0F, all_reduce(RINGLET_SUM, RINGLET_WIRE_DEFAULT, 2));
    check(1.0F, all_reduce(RINGLET_SUM, RINGLET_WIRE_EXACT, 2));
    check(1.0F, all_reduce(RINGLET_MAX, RINGLET_WIRE_INT4, 1));
    check(1.0F, all_reduce(RINGLET_PREMUL_SUM, RINGLET_WIRE_INT4, 2));
    check(1.0, all_reduce(RINGLET_SUM, RINGLET_WIRE_INT4, 2));
    check(std::int32_t{1}, all_reduce(RINGLET_SUM, RINGLET_WIRE_INT4, 2));
    check(1.0F, [&](auto& values) {
      comm.broadcast(values, 0, {.wire = RINGLET_WIRE_INT4});
      return 1;
    });
    const auto asked = [&](ringlet_type_t type, ringlet_wire_t wire) {
      return std::string(
          ringlet_wire_name(ringlet_comm_wire(comm.get(), 50000, type, RINGLET_SUM, wire)));
    };
    CHECK_EQ(asked(RINGLET_FLOAT32, RINGLET_WIRE_DEFAULT), "exact");
    CHECK_EQ(asked(RINGLET_FLOAT32, RINGLET_WIRE_BF16), "bf16");
    CHECK_EQ(asked(RINGLET_FLOAT16, RINGLET_WIRE_BF16), "exact");
  });
}

TEST_CASE("ranks that differ in the wire format get a mismatch that names it") {
  for (const ringlet_wire_t other : {RINGLET_WIRE_FP8, RINGLET_WIRE_DEFAULT}) {
    run_threads(2, {}, [&](Communicator& comm) {
      std::vector<float> values(300);
      expect_error(RINGLET_ERROR_MISMATCH, {"sum, sent as int8"}, [&] {
        comm.all_reduce(values, RINGLET_SUM,
                        {.wire = comm.rank() == 0 ? RINGLET_WIRE_INT8 : other});
      });
    });
  }
  const ringlet_id_t id = create_id(Config());
  on_threads(2, [&](int rank) {
    expect_error(RINGLET_ERROR_MISMATCH, {"RINGLET_WIRE"}, [&] {
      const Communicator comm(id, rank, 2,
                              Config({rank == 0 ? "RINGLET_WIRE=int8" : "RINGLET_WIRE="}));
    });
  });
}

TEST_CASE("a bad wire format or residual is refused") {
  constexpr ringlet_result_t refused = RINGLET_ERROR_INVALID_ARGUMENT;
  expect_error(refused, {"RINGLET_WIRE", "int2", "int4"},
               [] { Communicator::alone(Config({"RINGLET_WIRE=int2"})); });
  expect_error(refused, {"RINGLET_WIRE is fp8", "RINGLET_BATCH_INVARIANT"}, [] {
    Communicator::alone(Config({"RINGLET_WIRE=fp8", "RINGLET_BATCH_INVARIANT=1"}));
  });
  std::vector<float> memory(200);
  const std::span values = std::span(memory).first(100);
  run_threads(2, {"RINGLET_DETERMINISTIC=1"}, [&](Communicator& comm) {
    expect_error(refused, {"options->wire is int8", "RINGLET_DETERMINISTIC"},
                 [&] { comm.all_reduce(values, RINGLET_SUM, {.wire = RINGLET_WIRE_INT8}); });
  });
  run_threads(2, {}, [&](Communicator& comm) {
    expect_error(refused, {"options->wire is 6"},
                 [&] { comm.all_reduce(values, RINGLET_SUM, {.wire = ringlet_wire_t(6)}); });
    expect_error(refused, {"options->residual", "overlaps"}, [&] {
      comm.all_reduce(values, RINGLET_SUM, {.wire = RINGLET_WIRE_INT8, .residual = &memory[99]});
    });
  });
}
