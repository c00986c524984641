// HostKernels::reduce_narrow with vectors. It gives the bits of kernels/wire.hpp.
//
// Each input and output passes through the cache once. Vectors have at most 8 lanes, since
// wider ones gain nothing where each group ends in a horizontal maximum and a division.
#pragma once

#include "kernels/host/sets.hpp"
#include "kernels/host/simd/codec.hpp"
#include "kernels/wire.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::core::HWY_NAMESPACE {

inline constexpr std::size_t group_lanes = std::min<std::size_t>(vector_bytes / sizeof(float), 8);
inline constexpr std::size_t group_vectors = wire_group / group_lanes;
using GroupTag = hn::FixedTag<float, group_lanes>;
using GroupWords = hn::RebindToSigned<GroupTag>;
using GroupVector = hn::Vec<GroupTag>;

// Unlike Codec, this keeps the elements in their order, as a group's codes are.
template <Type type>
struct Elements {
  static HWY_INLINE GroupVector widen(const std::uint8_t* from) {
    GroupVector values;
    if constexpr (type == Type::bfloat16) {
      const auto codes = load(hn::Rebind<std::uint16_t, GroupTag>(), from);
      values = hn::BitCast(GroupTag(), hn::ShiftLeft<16>(hn::PromoteTo(GroupWords(), codes)));
    } else {
      Codec<type, group_lanes>::widen(from, &values);
    }
    return values;
  }

  static HWY_INLINE auto narrow(GroupVector values) {
    if constexpr (type == Type::bfloat16) {
      const auto codes = hn::ShiftRight<16>(hn::BitCast(GroupWords(), round_to_bfloat16(values)));
      return hn::DemoteTo(hn::Rebind<std::int16_t, GroupTag>(), codes);
    } else {
      return Codec<type, group_lanes>::narrow(&values);
    }
  }

  static HWY_INLINE GroupVector round_to_bfloat16(GroupVector values) {
    const GroupWords words;
    const auto bits = hn::BitCast(words, canonical_lanes(values));
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto nudged = hn::Add(bits, hn::Add(odd, hn::Set(words, 0x7fff)));
    return hn::BitCast(GroupTag(), hn::AndNot(hn::Set(words, 0xffff), nudged));
  }
};

// A group's codes, to and from values that have been divided by the scale.
template <WireFormat format>
struct GroupCodes {
  using Float8 = Codec<Type::float8_e4m3, group_lanes>;
  using Bytes = hn::Rebind<std::int8_t, GroupTag>;
  static constexpr std::size_t half = group_vectors / 2;

  static HWY_INLINE void decode(const std::uint8_t* from, GroupVector* values) {
    RINGLET_UNROLLED
    for (std::size_t i = 0; i < group_vectors; ++i) {
      if constexpr (format == WireFormat::bf16) {
        values[i] = Elements<Type::bfloat16>::widen(from + 2 * i * group_lanes);
      } else if constexpr (format == WireFormat::fp8) {
        if (i % 2 == 0) Float8::widen(from + i * group_lanes, values + i);
      } else if constexpr (format == WireFormat::int8) {
        values[i] = hn::ConvertTo(GroupTag(), bytes_at(from, i));
      } else {
        const auto both = bytes_at(from, i % half);
        values[i] = hn::ConvertTo(GroupTag(), i < half ? hn::ShiftRight<28>(hn::ShiftLeft<28>(both))
                                                       : hn::ShiftRight<4>(both));
      }
    }
  }

  static HWY_INLINE void encode(const GroupVector* values, std::uint8_t* to) {
    RINGLET_UNROLLED
    for (std::size_t i = 0; i < (format == WireFormat::int4 ? half : group_vectors); ++i) {
      if constexpr (format == WireFormat::bf16) {
        store(Elements<Type::bfloat16>::narrow(values[i]), to + 2 * i * group_lanes);
      } else if constexpr (format == WireFormat::fp8) {
        if (i % 2 == 0) store(Float8::narrow(values + i), to + i * group_lanes);
      } else if constexpr (format == WireFormat::int8) {
        store(hn::DemoteTo(Bytes(), nearest(values[i])), to + i * group_lanes);
      } else {
        const auto both = hn::OrAnd(hn::ShiftLeft<4>(nearest(values[i + half])), nearest(values[i]),
                                    hn::Set(GroupWords(), 0xf));
        store(hn::DemoteTo(Bytes(), both), to + i * group_lanes);
      }
    }
  }

 private:
  static HWY_INLINE auto bytes_at(const std::uint8_t* from, std::size_t vector) {
    return hn::PromoteTo(GroupWords(), load(Bytes(), from + vector * group_lanes));
  }

  static HWY_INLINE auto nearest(GroupVector values) {
    const auto anchor = hn::Set(GroupTag(), integer_anchor);
    return hn::Sub(hn::BitCast(GroupWords(), hn::Add(values, anchor)),
                   hn::BitCast(GroupWords(), anchor));
  }
};

// A Reduction's fields as local values, with its ports sorted by their kind.
template <Type type, WireFormat format>
class GroupLoop {
 public:
  static HWY_NOINLINE void run(const Reduction& reduction) {
    const GroupLoop loop(reduction);
    const std::size_t whole = reduction.count / wire_group;
    if (has_scales(format) && loop.encoded_count_ > 0) {
      for (std::size_t first = 0; first < whole; first += batch)
        loop.encode_batch(first, std::min(batch, whole - first));
    } else {
      for (std::size_t group = 0; group < whole; ++group) loop.reduce(group);
    }
    if (reduction.count % wire_group != 0) reduce_group(reduction, whole);
  }

 private:
  static constexpr std::size_t code_bytes = group_code_bytes(format);
  static constexpr std::size_t batch = 16;  // groups
  using Codes = GroupCodes<format>;

  HWY_INLINE explicit GroupLoop(const Reduction& reduction)
      : input_count_(reduction.input_count),
        encoded_inputs_(reduction.encoded_inputs),
        residual_(static_cast<std::uint8_t*>(reduction.residual)),
        scales_(groups_in(reduction.count) * code_bytes),
        divisor_(reduction.divisor),
        contributions_(static_cast<float>(reduction.divisor)),
        wide_input_(reduction.wide_input),
        wide_output_(reduction.wide_output) {
    for (int port = 0; port < input_count_; ++port)
      inputs_[port] = static_cast<const std::uint8_t*>(reduction.inputs[port]);
    for (int port = 0; port < reduction.output_count; ++port) {
      auto* output = static_cast<std::uint8_t*>(reduction.outputs[port]);
      if (output == nullptr) continue;
      const bool encoded = (reduction.encoded_outputs >> port & 1) != 0;
      (encoded ? encoded_[encoded_count_++] : plain_[plain_count_++]) = output;
    }
  }

  HWY_INLINE void reduce(std::size_t group) const {
    GroupVector total[group_vectors];
    sum(group, total);
    if (!has_scales(format) && encoded_count_ > 0) encode(group, total, 0, 1);
    write(group, total);
  }

  // From a group's inputs to its codes is one long chain of dependent instructions. In three short
  // loops the processor overlaps the groups.
  HWY_INLINE void encode_batch(std::size_t first, std::size_t count) const {
    GroupVector totals[batch][group_vectors];
    std::uint32_t scales[batch] = {};
    float inverses[batch];
    for (std::size_t i = 0; i < count; ++i) {
      GroupVector total[group_vectors];
      sum(first + i, total);
      scales[i] = largest_magnitude(total);
      RINGLET_UNROLLED
      for (std::size_t j = 0; j < group_vectors; ++j) totals[i][j] = total[j];
    }
    for (std::size_t i = 0; i < batch; ++i) {
      scales[i] = scale_code(format, scales[i]);
      inverses[i] = 1 / widen_float<Type::bfloat16>(scales[i]);
    }
    for (std::size_t i = 0; i < count; ++i) {
      encode(first + i, totals[i], scales[i], inverses[i]);
      write(first + i, totals[i]);
    }
  }

  HWY_INLINE void sum(std::size_t group, GroupVector* total) const {
    read(0, group, total);
    for (int port = 1; port < input_count_; ++port) {
      GroupVector next[group_vectors];
      read(port, group, next);
      add(next, total);
    }
    if (residual_ != nullptr) {
      GroupVector next[group_vectors];
      read_elements<Type::float32>(residual_, group, next);
      add(next, total);
    }
    if (!divisor_.is_one()) {
      RINGLET_UNROLLED
      for (std::size_t i = 0; i < group_vectors; ++i) total[i] = divisor_.divide_lanes(total[i]);
    }
  }

  HWY_INLINE void write(std::size_t group, const GroupVector* total) const {
    if (plain_count_ == 0) return;
    if (type != Type::float32 && wide_output_) return write_elements<Type::float32>(group, total);
    write_elements<type>(group, total);
  }

  HWY_INLINE void read(int port, std::size_t group, GroupVector* values) const {
    if ((encoded_inputs_ >> port & 1) != 0) return decode(inputs_[port], group, values);
    if (wide_input_ && port == 0) return read_elements<Type::float32>(inputs_[0], group, values);
    read_elements<type>(inputs_[port], group, values);
  }

  template <Type stored>
  static HWY_INLINE std::size_t offset(std::size_t group, std::size_t vector) {
    return (group * wire_group + vector * group_lanes) * size_of(stored);
  }

  template <Type stored>
  static HWY_INLINE void read_elements(const std::uint8_t* from, std::size_t group,
                                       GroupVector* values) {
    RINGLET_UNROLLED
    for (std::size_t i = 0; i < group_vectors; ++i)
      values[i] = Elements<stored>::widen(from + offset<stored>(group, i));
  }

  template <Type stored>
  HWY_INLINE void write_elements(std::size_t group, const GroupVector* values) const {
    decltype(Elements<stored>::narrow(*values)) elements[group_vectors];
    RINGLET_UNROLLED
    for (std::size_t i = 0; i < group_vectors; ++i)
      elements[i] = Elements<stored>::narrow(values[i]);
    for (int port = 0; port < plain_count_; ++port) {
      RINGLET_UNROLLED
      for (std::size_t i = 0; i < group_vectors; ++i)
        store(elements[i], plain_[port] + offset<stored>(group, i));
    }
  }

  static HWY_INLINE void add(const GroupVector* next, GroupVector* total) {
    RINGLET_UNROLLED
    for (std::size_t i = 0; i < group_vectors; ++i) total[i] = hn::Add(total[i], next[i]);
  }

  HWY_INLINE void decode(const std::uint8_t* from, std::size_t group, GroupVector* values) const {
    Codes::decode(from + group * code_bytes, values);
    if constexpr (has_scales(format)) {
      std::uint16_t code;
      std::memcpy(&code, from + scales_ + 2 * group, sizeof code);
      const auto scale = hn::Set(GroupTag(), widen_float<Type::bfloat16>(code));
      RINGLET_UNROLLED
      for (std::size_t i = 0; i < group_vectors; ++i) values[i] = hn::Mul(values[i], scale);
    }
  }

  // Leaves in `values` what a peer will decode, if anything needs that.
  HWY_INLINE void encode(std::size_t group, GroupVector* values, std::uint16_t code,
                         float reciprocal) const {
    std::uint8_t* const codes = encoded_[0] + group * code_bytes;
    if constexpr (has_scales(format)) {
      for (int port = 0; port < encoded_count_; ++port)
        std::memcpy(encoded_[port] + scales_ + 2 * group, &code, sizeof code);
      const auto inverse = hn::Set(GroupTag(), reciprocal);
      GroupVector scaled[group_vectors];
      RINGLET_UNROLLED
      for (std::size_t i = 0; i < group_vectors; ++i) scaled[i] = hn::Mul(values[i], inverse);
      Codes::encode(scaled, codes);
      if (code == NarrowFloat<Type::bfloat16>::nan) [[unlikely]]
        std::memset(codes, 0, code_bytes);
    } else {
      Codes::encode(values, codes);
    }
    if (plain_count_ > 0 || residual_ != nullptr) keep_decoded(group, values);
    for (int port = 1; port < encoded_count_; ++port)
      std::memcpy(encoded_[port] + group * code_bytes, codes, code_bytes);
  }

  HWY_INLINE void keep_decoded(std::size_t group, GroupVector* values) const {
    GroupVector decoded[group_vectors];
    decode(encoded_[0], group, decoded);
    RINGLET_UNROLLED
    for (std::size_t i = 0; i < group_vectors; ++i) {
      if (residual_ != nullptr) {
        const auto error =
            hn::Mul(hn::Sub(values[i], decoded[i]), hn::Set(GroupTag(), contributions_));
        store(hn::IfThenElseZero(hn::IsFinite(error), error),
              residual_ + offset<Type::float32>(group, i));
      }
      values[i] = decoded[i];
    }
  }

  static HWY_INLINE std::uint32_t largest_magnitude(const GroupVector* values) {
    auto largest = hn::BitCast(GroupWords(), hn::Abs(values[0]));
    RINGLET_UNROLLED
    for (std::size_t i = 1; i < group_vectors; ++i)
      largest = hn::Max(largest, hn::BitCast(GroupWords(), hn::Abs(values[i])));
    return hn::GetLane(hn::MaxOfLanes(GroupWords(), largest));
  }

  const std::uint8_t* inputs_[max_ports] = {};
  std::uint8_t* encoded_[max_ports] = {};
  std::uint8_t* plain_[max_ports] = {};
  int input_count_;
  int encoded_count_ = 0;
  int plain_count_ = 0;
  unsigned encoded_inputs_;
  std::uint8_t* residual_;
  std::size_t scales_;  // where they begin in an encoded payload
  Divisor<float> divisor_;
  float contributions_;
  bool wide_input_;
  bool wide_output_;
};

template <Type type>
void reduce_groups_of(const Reduction& reduction) {
  if constexpr (type == Type::float32) {
    if (reduction.wire == WireFormat::bf16) GroupLoop<type, WireFormat::bf16>::run(reduction);
  }
  if (reduction.wire == WireFormat::fp8) GroupLoop<type, WireFormat::fp8>::run(reduction);
  if (reduction.wire == WireFormat::int8) GroupLoop<type, WireFormat::int8>::run(reduction);
  if (reduction.wire == WireFormat::int4) GroupLoop<type, WireFormat::int4>::run(reduction);
}

inline void reduce_groups(const Reduction& reduction) {
  if (reduction.type == Type::float32) reduce_groups_of<Type::float32>(reduction);
  if (reduction.type == Type::float16) reduce_groups_of<Type::float16>(reduction);
  if (reduction.type == Type::bfloat16) reduce_groups_of<Type::bfloat16>(reduction);
}

}  // namespace ringlet::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
