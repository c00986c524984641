// The vector loops of HostKernels::reduce. A loop takes a cache line at a time, and its edges 8
// bytes at a time. It never touches a byte outside its buffers, nor any byte twice, because an
// output may be an input and its neighbours may belong to another rank.
#pragma once

#include "kernels/host/sets.hpp"
#include "kernels/host/simd/block.hpp"
#include "kernels/host/simd/highway.hpp"
#include "kernels/reduction.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::core::HWY_NAMESPACE {

// What a loop knows at compile time about its Reduction.
enum class Form {
  any,
  pair,        // two inputs and at most two outputs, none of them wide
  plain_pair,  // and no scale or divisor
};

// A Reduction's fields as local values. The compiler must assume that a store to an output changes
// the Reduction itself, and would read it again for every block.
template <Type type, Op op, Form form>
class Reducer {
 public:
  HWY_INLINE explicit Reducer(const Reduction& reduction)
      : inputs_(reduction.inputs),
        outputs_(reduction.outputs),
        pair_inputs_{reduction.inputs[0], is_pair ? reduction.inputs[1] : nullptr},
        pair_outputs_{reduction.outputs[0], reduction.outputs[reduction.output_count - 1]},
        input_count_(reduction.input_count),
        output_count_(reduction.output_count),
        scaled_(may_scale ? reduction.scaled : 0),
        divisor_(may_scale ? reduction.divisor : 1),
        wide_input_(may_be_wide && reduction.wide_input),
        wide_output_(may_be_wide && reduction.wide_output) {
    if constexpr (is_pair) {
      take_scale(reduction, 0);
      take_scale(reduction, 1);
    } else if (scaled_ != 0) {
      for (int port = 0; port < input_count_; ++port) take_scale(reduction, port);
    }
  }

  template <typename Elements>
  HWY_INLINE void reduce_block(std::size_t first) const {
    Elements total;
    if constexpr (may_be_wide) {
      wide_input_ ? total.read_wide(input(0), first) : total.read(input(0), first);
    } else {
      total.read(input(0), first);
    }
    scale(total, 0);
    if constexpr (is_pair) {
      fold(total, 1, first);
    } else {
      for (int port = 1; port < input_count_; ++port) fold(total, port, first);
    }
    if constexpr (may_scale) {
      if (!divisor_.is_one()) total.divide(divisor_);
    }
    if constexpr (may_be_wide) {
      if (wide_output_) return total.write_wide(pair_outputs_[0], first);
    }
    total.template write<most_ports>(is_pair ? pair_outputs_ : outputs_, output_count_, first);
  }

 private:
  static constexpr bool is_pair = form != Form::any;
  static constexpr bool may_scale = op == Op::sum && form != Form::plain_pair;
  static constexpr bool may_be_wide = is_widened<type> && !is_pair;
  static constexpr int most_ports = is_pair ? 2 : max_ports;

  HWY_INLINE const void* input(int port) const {
    return is_pair ? pair_inputs_[port] : inputs_[port];
  }
  HWY_INLINE bool is_scaled(int port) const { return ((scaled_ >> port) & 1) != 0; }

  HWY_INLINE void take_scale(const Reduction& reduction, int port) {
    if (is_scaled(port)) scales_[port] = scale_as<Accumulator<type>>(reduction.scales[port]);
  }

  template <typename Elements>
  HWY_INLINE void scale(Elements& block, int port) const {
    if constexpr (may_scale) {
      if (is_scaled(port)) block.scale(scales_[port]);
    }
  }

  template <typename Elements>
  HWY_INLINE void fold(Elements& total, int port, std::size_t first) const {
    Elements next;
    next.read(input(port), first);
    scale(next, port);
    total.template combine<op>(next);
  }

  const void* const* inputs_;
  void* const* outputs_;
  const void* pair_inputs_[2];
  void* pair_outputs_[2];
  int input_count_;
  int output_count_;
  unsigned scaled_;
  Accumulator<type> scales_[most_ports] = {};
  Divisor<Accumulator<type>> divisor_;
  bool wide_input_;
  bool wide_output_;
};

template <Type type, Op op, Form form>
HWY_NOINLINE void reduce_edge(const Reduction& reduction, std::size_t first, std::size_t last) {
  using Word = Block<type, 8>;
  const Reducer<type, op, form> reducer(reduction);
  for (; last - first >= Word::size; first += Word::size) {
    reducer.template reduce_block<Word>(first);
  }
  if (first == last) return;
  // A lone float32, such as a loss, is common enough for a path of its own.
  if constexpr (type == Type::float32 && op == Op::sum) {
    reducer.template reduce_block<Block<type, sizeof(float)>>(first);
  } else {
    reduce_elements(reduction, first, last);
  }
}

template <Type type, Op op, Form form>
HWY_NOINLINE void reduce_lines(const Reduction& reduction) {
  using Line = Block<type, line_bytes>;
  const std::size_t count = reduction.count;
  std::size_t first = 0;

  // Aligns the stores, because one that straddles two cache lines costs double. The elements before
  // the first whole line are slow, so that pays only in a long run.
  if (count >= 32 * Line::size && !reduction.wide_output) {
    first = bytes_to_next_line(reduction.outputs[0]) / sizeof(Stored<type>);
    if (first != 0) reduce_edge<type, op, form>(reduction, 0, first);
  }
  const Reducer<type, op, form> reducer(reduction);
  // Longer blocks share the cost of walking the lists of inputs and outputs.
  using Lines = Block<type, 4 * line_bytes>;
  if constexpr (form == Form::any && Lines::size > Line::size) {
    for (; count - first >= Lines::size; first += Lines::size) {
      reducer.template reduce_block<Lines>(first);
    }
  }
  for (const std::size_t last = count - Line::size; first <= last; first += Line::size) {
    reducer.template reduce_block<Line>(first);
  }
  if (first != count) reduce_edge<type, op, form>(reduction, first, count);
}

template <Type type, Op op>
struct VectorLoop {
  static void run(const Reduction& reduction) {
    // A plain sum of two inputs is by far the commonest reduction, so it has a loop of its own.
    if constexpr (is_float(type) && op == Op::sum) {
      if (reduction.input_count == 2 && reduction.output_count <= 2 && !reduction.wide_input &&
          !reduction.wide_output) {
        const bool plain = reduction.scaled == 0 && reduction.divisor == 1;
        return plain ? run_as<Form::plain_pair>(reduction) : run_as<Form::pair>(reduction);
      }
    }
    run_as<Form::any>(reduction);
  }

  template <Form form>
  static HWY_INLINE void run_as(const Reduction& reduction) {
    if (reduction.count < Block<type, line_bytes>::size) {
      reduce_edge<type, op, form>(reduction, 0, reduction.count);
    } else {
      reduce_lines<type, op, form>(reduction);
    }
  }
};

}  // namespace ringlet::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
