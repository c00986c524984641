// The kernels for wire formats.
#include <doctest/doctest.h>

#include <algorithm>
#include <cfenv>

#include "trial.hpp"
#include "wire/samples.hpp"

using namespace ringlet::core;
using namespace ringlet::test;

namespace {

using Buffer = std::vector<std::byte>;
constexpr auto poison = std::byte{0xa5};

Buffer encode(const HostKernels& kernels, Type type, WireFormat wire, const Buffer& elements) {
  const std::size_t count = elements.size() / size_of(type);
  Buffer payload(encoded_bytes(wire, count), poison);
  kernels.reduce_narrow({.inputs = {elements.data()},
                         .outputs = {payload.data()},
                         .count = count,
                         .type = type,
                         .input_count = 1,
                         .output_count = 1,
                         .wire = wire,
                         .encoded_outputs = 1});
  return payload;
}

std::vector<double> round_trip(const HostKernels& kernels, Type type, WireFormat wire,
                               const std::vector<double>& values) {
  const Buffer payload = encode(kernels, type, wire, pack(type, values));
  Buffer floats(4 * values.size(), poison);
  kernels.reduce_narrow({.inputs = {payload.data()},
                         .outputs = {floats.data()},
                         .count = values.size(),
                         .input_count = 1,
                         .output_count = 1,
                         .wire = wire,
                         .encoded_inputs = 1});
  return unpack(Type::float32, floats);
}

template <typename Check>
void for_each_kernel(Check check) {
  for (const HostKernels* kernels : available_host_kernels()) {
    for (const WireFormat wire : narrow_formats) {
      for (const Type type : narrowed_types) {
        INFO(std::string(kernels->name), " ", std::string(name_of(wire)), " ",
             std::string(name_of(type)));
        if (narrows(wire, type, Op::sum)) check(*kernels, type, wire);
      }
    }
  }
}

// Any ports, with any bits, at odd addresses. Gives all the memory afterwards.
std::vector<Buffer> random_step(const HostKernels& kernels, Type type, WireFormat wire, int seed) {
  Random random(seed);
  Reduction step{.count = 1 + random() % 200,
                 .divisor = static_cast<std::uint32_t>(1 + random() % 4),
                 .type = type,
                 .input_count = static_cast<std::uint8_t>(1 + random() % max_ports),
                 .output_count = static_cast<std::uint8_t>(1 + random() % max_ports),
                 .wire = wire,
                 .encoded_inputs = static_cast<std::uint8_t>(random())};
  step.encoded_outputs = random() % (1U << step.output_count);
  step.wide_input = (step.encoded_inputs & 1) == 0 && random() % 3 == 0;
  step.wide_output = step.output_count == 1 && step.encoded_outputs == 0;
  std::vector<Buffer> memory;
  const auto place = [&](Buffer bytes) {
    const std::size_t offset = random() % 8;
    bytes.insert(bytes.begin(), offset, poison);
    bytes.insert(bytes.end(), 64, poison);
    return memory.emplace_back(std::move(bytes)).data() + offset;
  };
  const auto draw = [&](Type of) {
    std::vector<double> values = samples(of, spreads[seed % 3], step.count, random());
    if (seed % 5 == 0) values[random() % step.count] = seed % 2 == 0 ? INFINITY : NAN;
    return pack(of, values);
  };
  const HostKernels& baseline = *available_host_kernels().back();
  for (int port = 0; port < step.input_count; ++port) {
    const Buffer elements = draw(step.wide_input && port == 0 ? Type::float32 : type);
    const bool encoded = (step.encoded_inputs >> port & 1) != 0;
    step.inputs[port] = place(encoded ? encode(baseline, type, wire, elements) : elements);
  }
  for (int port = 0; port < step.output_count; ++port) {
    const std::size_t plain = step.count * (step.wide_output ? 4 : size_of(type));
    const bool encoded = (step.encoded_outputs >> port & 1) != 0;
    step.outputs[port] = place(Buffer(encoded ? encoded_bytes(wire, step.count) : plain, poison));
  }
  if (step.encoded_outputs != 0 && random() % 2 == 0) step.residual = place(draw(Type::float32));
  std::fesetround(seed % 7 == 0 ? FE_UPWARD : FE_TONEAREST);
  kernels.reduce_narrow(step);
  std::fesetround(FE_TONEAREST);
  for (const Buffer& buffer : memory)
    REQUIRE(std::count(buffer.end() - 64, buffer.end(), poison) == 64);
  return memory;
}

}  // namespace

TEST_CASE("one rounding stays within the format's bound, and zeros stay zeros") {
  for_each_kernel([](const HostKernels& kernels, Type type, WireFormat wire) {
    for (const Spread spread : spreads) {
      for (const std::size_t count : {1, 31, 33, 2047}) {
        const std::vector<double> values = samples(type, spread, count, count);
        const std::vector<double> got = round_trip(kernels, type, wire, values);
        for (std::size_t i = 0; i < count; ++i) {
          const double largest = largest_in_group(values, i, 0, count);
          REQUIRE_LE(std::abs(got[i] - values[i]),
                     values[i] == 0 ? 0 : rounding_bound(wire, values[i], largest));
        }
      }
    }
  });
}

TEST_CASE("a payload is its groups' codes, and then their scales") {
  std::vector<double> values(34);
  values[0] = -14;
  values[1] = 5;  // a tie, which goes to the even code
  values[16] = 7;
  values[33] = 0.875;
  Buffer expected(2 * 16 + 4);
  for (const auto& [at, byte] : {std::pair(0, 0x49), {1, 0x02}, {17, 0x07}, {33, 0x40}, {35, 0x3e}})
    expected[at] = static_cast<std::byte>(byte);
  for (const HostKernels* kernels : available_host_kernels())
    CHECK(encode(*kernels, Type::float32, WireFormat::int4, pack(Type::float32, values)) ==
          expected);
}

TEST_CASE("what is not finite stays so, and spoils no other group") {
  for_each_kernel([](const HostKernels& kernels, Type type, WireFormat wire) {
    for (const double special : {INFINITY, -INFINITY, NAN}) {
      for (const std::size_t at : {0, 45, 69}) {
        std::vector<double> values = samples(type, Spread::normal, 70, at);
        values[at] = special;
        const std::vector<double> got = round_trip(kernels, type, wire, values);
        for (std::size_t i = 0; i < got.size(); ++i)
          REQUIRE_EQ(std::isfinite(got[i]), has_scales(wire) ? i / 32 != at / 32 : i != at);
      }
    }
  });
}

TEST_CASE("all instruction sets give one result for any step with a wire format") {
  const HostKernels& baseline = *available_host_kernels().back();
  for_each_kernel([&](const HostKernels& kernels, Type type, WireFormat wire) {
    for (int seed = 0; &kernels != &baseline && seed < 60; ++seed) {
      INFO("seed ", seed);
      REQUIRE(random_step(kernels, type, wire, seed) == random_step(baseline, type, wire, seed));
    }
  });
}
