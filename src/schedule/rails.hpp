// A rank's view of the hosts and their rails, for the algorithms that have two levels.
#pragma once

#include <algorithm>
#include <optional>

#include "schedule/schedule.hpp"

namespace ringlet::core {

class Rails {
 public:
  explicit Rails(const Shape& shape)
      : hosts(static_cast<int>(shape.host_starts.size())), shape_(shape) {
    const auto& starts = shape.host_starts;
    host =
        static_cast<int>(std::ranges::upper_bound(starts, shape.position()) - starts.begin()) - 1;
    index = shape.position() - starts[host];
    for (int other = 0; other < hosts; ++other) {
      count = std::min(count, size_of(other));
      fullest = std::max(fullest, size_of(other));
    }
  }

  int wrap(int any_host) const { return (any_host % hosts + hosts) % hosts; }
  int size_of(int of) const {
    return (of + 1 < hosts ? shape_.host_starts[of + 1] : shape_.size()) - shape_.host_starts[of];
  }
  // A host's first ranks lead its rails.
  int member(int of, int which) const { return shape_.at(shape_.host_starts[wrap(of)] + which); }
  bool leads() const { return index < count; }

  // `first`, and then a port for each other rank of this host.
  std::vector<Port> with_locals(std::vector<Port> first, bool raw = false, int except = -1) const {
    for (int other = 0; other < size_of(host); ++other) {
      if (other != index && other != except) first.push_back(peer(member(host, other), raw));
    }
    return first;
  }

  template <typename Visitor>
  void for_other_leaders(Visitor visit) const {
    for (int turn = 1; turn <= count; ++turn) {
      const int rail = (index + turn) % count;
      if (rail != index) visit(rail, peer(member(host, rail)));
    }
  }

  // The slice on a rail whose home is that host, if it has one. In a call with blocks a rail
  // carries one block of each host at a time, from the block of the host's rank number `first` on.
  std::optional<Slice> slice_of(int home, int rail, int first) const {
    if (!has_blocks(shape_.collective)) return part(wrap(home) * count + rail);
    if (first + rail >= size_of(wrap(home))) return std::nullopt;
    return part(member(home, first + rail));
  }

  const int hosts;
  int host = 0;
  int index = 0;  // of this rank on its host
  int count = max_rails;
  int fullest = 1;

 private:
  const Shape& shape_;
};

}  // namespace ringlet::core
