// The round trip and the bandwidth of each Link that works here, between two threads.
#include <benchmark/benchmark.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "base/thread.hpp"
#include "bench/parts/parts.hpp"
#include "transports/survey.hpp"

namespace ringlet::bench {
namespace {

using namespace core;

constexpr std::uint32_t piece_bytes = 128 << 10;

// A frame's word tells the far end what to do.
enum Order : std::uint8_t { take, answer, stop };

class End {
 public:
  explicit End(std::unique_ptr<Link> link) : link_(std::move(link)), memory_(piece_bytes) {}

  void send(std::uint32_t bytes, Order order) {
    while (!link_->has_room(bytes)) relax();
    void* place = link_->begin_send({{.word = order, .bytes = bytes}, memory_.data()});
    if (place != nullptr) std::memcpy(place, memory_.data(), bytes);
    const Ticket ticket = link_->end_send();
    while (ticket != 0 && !link_->returned(ticket)) relax();
  }

  Order receive() {
    const Frame* frame = nullptr;
    while ((frame = link_->receive(memory_)) == nullptr) relax();
    const auto order = static_cast<Order>(frame->header.word);
    if (frame->header.bytes > 0 && frame->payload != memory_.data())
      std::memcpy(memory_.data(), frame->payload, frame->header.bytes);
    return link_->release() ? order : stop;
  }

 private:
  std::unique_ptr<Link> link_;
  std::vector<std::byte> memory_;
};

std::pair<End, End> open_ends(const Transport& transport, const Settings& settings) {
  Reactor reactor;
  const Identity identity{Secret::random(), 1};
  const Address address = Address::loopback(Family::ipv4);
  const std::string name = fmt::format("ringlet-bench-{}", getpid());
  const Deadline limit = after(30);
  const Descriptor listener = transport.local ? listen_local(name) : listen_tcp({address}, 0);
  const auto open = [&](bool dials) -> Task<std::unique_ptr<Link>> {
    std::optional<Connection> connection;
    if (!dials) {
      Descriptor socket = co_await accept_next(reactor, listener);
      connection.emplace(
          co_await Connection::accepted(reactor, std::move(socket), identity, limit));
    } else {
      auto dialing = transport.local ? connect_local(reactor, name, limit)
                                     : connect_tcp(reactor, address, port_of(listener), limit);
      Descriptor socket = co_await std::move(dialing);
      connection.emplace(co_await Connection::dialed(reactor, std::move(socket), identity, limit));
    }
    const LinkTerms terms{dials, piece_bytes, limit, &settings};
    co_return co_await open_link(reactor, transport, std::move(*connection), terms);
  };
  auto listening = open(false);
  End dialer(reactor.finish(open(true)));
  return {std::move(dialer), End(reactor.finish(std::move(listening)))};
}

void measure(benchmark::State& state, const Transport* transport, std::uint32_t bytes, int frames) {
  const Settings settings;
  auto [near, far] = open_ends(*transport, settings);
  const std::jthread peer([&end = far] {
    for (Order order = take; order != stop;) {
      order = end.receive();
      if (order == answer) end.send(8, take);
    }
  });
  for ([[maybe_unused]] auto turn : state) {
    for (int left = frames; left > 0; --left) near.send(bytes, left > 1 ? take : answer);
    near.receive();
  }
  near.send(8, stop);
  state.SetBytesProcessed(state.iterations() * frames * bytes);
}

}  // namespace

void register_links() {
  for (const Finding& finding : survey_transports(Settings())) {
    if (finding.transport == nullptr) continue;
    const auto add = [&](const char* what, std::uint32_t bytes, int frames) {
      const std::string name = fmt::format("link/{}/{}", finding.name, what);
      benchmark::RegisterBenchmark(name.c_str(), measure, finding.transport, bytes, frames)
          ->UseRealTime();
    };
    add("round_trip", 8, 1);
    add("bandwidth", piece_bytes, 64);
  }
}

}  // namespace ringlet::bench
