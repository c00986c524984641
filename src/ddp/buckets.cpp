#include "buckets.hpp"

#include <algorithm>
#include <map>

namespace ringlet::ddp {
namespace {

// What frameworks' own allocators give, and so what their kernels are fastest on.
constexpr std::size_t slot_alignment = 256;
// A peer writes only whole pages of a call's output.
constexpr std::size_t bucket_alignment = 4096;

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

void check(const Gradient& gradient) {
  const auto refuse = [&](const std::string& what) {
    throw Error(RINGLET_ERROR_INVALID_ARGUMENT, "the gradient " + gradient.name + " " + what);
  };
  if (gradient.type < RINGLET_FLOAT8_E4M3 || gradient.type > RINGLET_FLOAT64)
    refuse(std::string("has the type ") + ringlet_type_name(gradient.type) + ", which is no float");
  if (gradient.count > std::size_t{1} << 40)
    refuse("has " + std::to_string(gradient.count) + " elements, which is more than 2^40");
}

}  // namespace

Layout::Layout(const std::vector<Gradient>& gradients, const ReducerOptions& options)
    : slots(gradients.size()) {
  std::vector<std::vector<std::size_t>> members;
  std::map<ringlet_type_t, std::pair<std::vector<std::size_t>, std::size_t>> open;
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    const Gradient& gradient = gradients[index];
    check(gradient);
    auto& [indices, filled] = open[gradient.type];
    indices.push_back(index);
    filled += gradient.count * ringlet_type_size(gradient.type);
    if (filled < std::min(options.bucket_bytes,
                          members.empty() ? options.first_bucket_bytes : options.bucket_bytes))
      continue;
    members.push_back(std::move(indices));
    open.erase(gradient.type);
  }
  for (auto& [type, rest] : open) members.push_back(std::move(rest.first));
  std::ranges::sort(members, {}, [](const auto& indices) { return indices.back(); });

  for (const std::vector<std::size_t>& indices : members) {
    Bucket bucket{gradients[indices[0]].type, bytes, 0, indices.size()};
    for (const std::size_t index : indices) {
      const std::size_t used = gradients[index].count * ringlet_type_size(bucket.type);
      slots[index] = {buckets.size(), bytes + bucket.bytes, round_up(used, slot_alignment)};
      bucket.bytes += slots[index].bytes;
    }
    bytes += round_up(bucket.bytes, bucket_alignment);
    buckets.push_back(bucket);
  }
}

}  // namespace ringlet::ddp
