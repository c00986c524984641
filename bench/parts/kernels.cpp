// Each host kernel, in and beyond the cache, beside memcpy. The rate counts the bytes written, or
// for a wire format those of the float32.
#include "kernels/host/kernels.hpp"

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <cstring>

#include "base/mapping.hpp"
#include "base/signature.hpp"
#include "bench/parts/parts.hpp"

namespace ringlet::bench {
namespace {

using namespace core;

template <typename Kernel>
void add(const std::string& name, Kernel kernel) {
  const auto measure = [kernel](benchmark::State& state) {
    const auto bytes = static_cast<std::size_t>(state.range(0));
    const Mapping memory(3 * bytes);
    std::memset(memory.data(), 0x38, 3 * bytes);  // a normal number in every type
    for ([[maybe_unused]] auto turn : state) {
      kernel(memory.data(), memory.data() + bytes, memory.data() + 2 * bytes, bytes);
      benchmark::ClobberMemory();
    }
    state.SetBytesProcessed(state.iterations() * state.range(0));
  };
  benchmark::RegisterBenchmark(("kernel/" + name).c_str(), measure)->Arg(128 << 10)->Arg(64 << 20);
}

// The payload's bytes are 0x38, as all are, which makes normal numbers in every format.
void add_wire(const HostKernels* set, WireFormat wire) {
  const auto name = [&](const char* step) {
    return fmt::format("{}/{}/{}", set->name, step, name_of(wire));
  };
  add(name("encode"), [=](void* in, void*, void* out, std::size_t bytes) {
    set->reduce_narrow({.inputs = {in},
                        .outputs = {out},
                        .count = bytes / 4,
                        .input_count = 1,
                        .output_count = 1,
                        .wire = wire,
                        .encoded_outputs = 1});
  });
  add(name("decode_and_sum"), [=](void* payload, void*, void* sum, std::size_t bytes) {
    set->reduce_narrow({.inputs = {sum, payload},
                        .outputs = {sum},
                        .count = bytes / 4,
                        .input_count = 2,
                        .output_count = 1,
                        .wire = wire,
                        .encoded_inputs = 2});
  });
}

}  // namespace

void register_kernels() {
  add("memcpy", [](void* in, void*, void* out, std::size_t bytes) { std::memcpy(out, in, bytes); });
  for (const HostKernels* set : available_host_kernels()) {
    add(fmt::format("{}/copy_to_two", set->name),
        [set](void* in, void* first, void* second, std::size_t bytes) {
          void* const outputs[] = {first, second};
          set->copy(in, outputs, 2, bytes);
        });
    add(fmt::format("{}/stream", set->name),
        [set](void* in, void*, void* out, std::size_t bytes) { set->stream(in, out, bytes); });
    for (int wire = 1; wire < wire_format_count; ++wire)
      add_wire(set, static_cast<WireFormat>(wire));
    for (int number = 0; number < type_count; ++number) {
      const auto type = static_cast<Type>(number);
      for (const Op op : {Op::sum, Op::max}) {
        if (!has_op(type, op)) continue;
        add(fmt::format("{}/{}/{}", set->name, name_of(op), name_of(type)),
            [=](void* left, void* right, void* out, std::size_t bytes) {
              set->reduce({{left, right}, {out}, {}, bytes / size_of(type), 1, type, op, 2, 1});
            });
      }
    }
  }
}

}  // namespace ringlet::bench
