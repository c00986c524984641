// The schedule for wire formats: `direct` between hosts, on rails.
//
// A rail's leader adds up its host's contributions, and sends that sum, encoded, straight to the
// leader on the slice's home host. That one adds up the hosts' sums, and in an all_reduce encodes
// the result, once, for all other hosts. So a value is encoded at most twice, where a ring or a
// tree would do it at every hop. Frames within a host hold elements. If there is only one host,
// each rank counts as a host of its own.
#include <numeric>
#include <utility>

#include "schedule/algorithm.hpp"
#include "schedule/rails.hpp"

namespace ringlet::core {
namespace {

constexpr Port own_payload{.store = Store::payload, .encoded = true};

class NarrowDirect {
 public:
  // `first` is the index on its host of the first block, as in Rails::slice_of.
  NarrowDirect(const Rails& rails, Lane& lane, int first)
      : rails_(rails), lane_(lane), first_(first) {}

  void send_to_homes() {
    for (int distance = 1; distance < rails_.hosts; ++distance) {
      const int home = rails_.host + distance;
      feed_leaders(home);
      if (const auto slice = led_slice(home))
        emit(lane_, *slice, rails_.with_locals({own_input}, true), {leader_on(home)});
    }
    feed_leaders(rails_.host);
  }

  void reduce_block() {
    if (const auto slice = led_slice(rails_.host)) {
      const Port owner =
          first_ == 0 ? own_output : peer(rails_.member(rails_.host, first_ + rails_.index));
      emit(lane_, *slice, addends(), {owner}, {.completes = true});
    }
    const int rail = rails_.index - first_;
    if (first_ > 0 && rail >= 0 && rail < rails_.count) {
      emit(lane_, *rails_.slice_of(rails_.host, rail, first_),
           {peer(rails_.member(rails_.host, rail))}, {own_output});
    }
  }

  void reduce_and_gather() {
    if (const auto slice = led_slice(rails_.host)) reduce_and_hand_out(*slice);
    take_from_leaders(rails_.host);
    for (int distance = 1; distance < rails_.hosts; ++distance) {
      const int home = rails_.host - distance;
      if (const auto slice = led_slice(home))
        emit(lane_, *slice, {leader_on(home)}, rails_.with_locals({own_output}));
      take_from_leaders(home);
    }
  }

 private:
  void reduce_and_hand_out(Slice slice) {
    const std::vector<Port> local = rails_.with_locals({own_output});
    std::vector<Port> outputs;
    for (int distance = 1; distance < rails_.hosts; ++distance)
      outputs.push_back(leader_on(rails_.host + distance));
    if (local.size() + outputs.size() <= max_ports) {
      outputs.insert(outputs.begin(), local.begin(), local.end());
      return emit(lane_, slice, addends(), outputs, {.completes = true});
    }
    // Encoding what was decoded could give other bits, so further steps copy the payload.
    emit(lane_, slice, addends(), {own_payload}, {.completes = true});
    for (auto next = outputs.begin(); next != outputs.end();) {
      const auto end = next + std::min<std::ptrdiff_t>(max_ports, outputs.end() - next);
      emit(lane_, slice, {own_payload}, {std::exchange(next, end), end});
    }
    emit(lane_, slice, {own_payload}, local);
  }

  // This host's contributions, and then each other host's sum.
  std::vector<Port> addends() const {
    std::vector<Port> inputs = rails_.with_locals({own_input}, true);
    for (int host = 0; host < rails_.hosts; ++host) {
      if (host == rails_.host) continue;
      inputs.push_back(leader_on(host));
      inputs.back().raw = rails_.size_of(host) == 1;
    }
    return inputs;
  }

  void feed_leaders(int home) {
    rails_.for_other_leaders([&](int rail, Port leader) {
      if (const auto slice = rails_.slice_of(home, rail, first_))
        emit(lane_, *slice, {own_input}, {leader});
    });
  }

  void take_from_leaders(int home) {
    rails_.for_other_leaders([&](int rail, Port leader) {
      emit(lane_, *rails_.slice_of(home, rail, first_), {leader}, {own_output});
    });
  }

  std::optional<Slice> led_slice(int home) const {
    return rails_.leads() ? rails_.slice_of(home, rails_.index, first_) : std::nullopt;
  }
  Port leader_on(int host) const { return encoded(peer(rails_.member(host, rails_.index))); }

  const Rails& rails_;
  Lane& lane_;
  int first_;
};

Schedule build(const Shape& given) {
  std::vector<int> each_alone(given.size());
  std::iota(each_alone.begin(), each_alone.end(), 0);
  // On one host the order is the ranks' own, so that no bit depends on the topology.
  const Shape shape = given.host_starts.size() > 1
                          ? given
                          : Shape(given.collective, given.rank, 0, each_alone, each_alone);
  const Rails rails(shape);
  const bool blocks = has_blocks(shape.collective);
  Lane lane;
  for (int first = 0; first < (blocks ? rails.fullest : 1); first += rails.count) {
    NarrowDirect direct(rails, lane, first);
    direct.send_to_homes();
    blocks ? direct.reduce_block() : direct.reduce_and_gather();
  }
  return {{lane}, blocks ? shape.size() : rails.hosts * rails.count};
}

Work work(const Load& load) {
  const double phases = load.collective == Collective::all_reduce ? 2 : 1;
  if (load.hosts == 1) {
    Work direct = direct_algorithm.work(load);
    direct.sent *= load.wire_share;
    direct.reduced += phases * load.bytes;
    return direct;
  }
  const double busiest = load.per_host / load.rails;
  return {.hops = phases,
          .frames = phases * (load.hosts - 1),
          .sent = phases * busiest * load.bytes,
          .crossing = phases * (load.hosts - 1) * load.bytes * load.wire_share / load.hosts,
          .reduced = (busiest + phases / load.rails) * load.bytes,
          .fan = load.hosts - 1,
          .local_frames = phases * load.hosts * (load.per_host - 1)};
}

}  // namespace

const Algorithm narrow_algorithm{
    .name = "narrow_direct",
    .collectives = collective_bits({Collective::all_reduce, Collective::reduce_scatter}),
    .build = build,
    .work = work};

}  // namespace ringlet::core
