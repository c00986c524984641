// Makes a rank's links, on first use. Either end may ask, and the other accepts without being in a
// call. If both ask at once, the lower rank's attempt goes ahead. Transports are tried in order.
#pragma once

#include <map>

#include "base/step.hpp"
#include "control/context.hpp"
#include "topology/nic_choice.hpp"
#include "transports/transport.hpp"

namespace ringlet::core {

class Linger;

// Two ranks have a link for point-to-point calls, and one for each lane.
inline constexpr int channel_count = 1 + max_lanes;
inline constexpr int point_to_point_channel = 0;
constexpr int lane_channel(int lane) { return 1 + lane; }
// The proxy has one for each of the GPU's wires.
inline constexpr int max_proxy_channels = 128;
constexpr int proxy_channel(int wire) { return channel_count + wire; }

struct LinkKey {
  int peer;
  int channel;
  auto operator<=>(const LinkKey&) const = default;  // NOLINT(modernize-use-nullptr)
};

class LinkBroker {
 public:
  // On the rank's own thread, whose processors decide which NICs are near.
  LinkBroker(ControlContext& context, std::vector<const Transport*> transports, LinkTerms terms,
             Mender* mender = nullptr, std::shared_ptr<Linger> linger = nullptr);

  // ---- From any thread ----

  // The doorbell rings when the link is there, or the communicator has failed for want of it.
  void request(LinkKey key);
  bool has_news() const { return has_news_.load(std::memory_order_relaxed); }
  std::vector<std::pair<LinkKey, std::unique_ptr<Link>>> take_news();
  // Before the proxy's first link, whose NIC depends on it.
  void set_gpu(std::string bus_id);
  // The proxy polls for its links, so they ring no doorbell. Null until it is made.
  std::unique_ptr<Link> take_for_proxy(LinkKey key);
  // Of that channel, or else of the host's first. "" while there is no link.
  const char* transport_to(int peer, std::optional<int> channel = std::nullopt) const;

  // ---- On the reactor's thread ----

  Task<> answer(Connection connection, int peer, Reader request);

 private:
  struct State {
    bool made = false;
    bool dialing = false;
    int answering = 0;
    int opening = 0;                 // of dials that were told to go ahead
    std::optional<Error> own_fault;  // the last that kept this rank from making the link
  };
  enum class Outcome {
    made,
    crossed,    // the peer is dialing too, and its attempt goes ahead
    one_sided,  // the peer has the link already
    failed,     // over every transport
  };
  struct DialResult {
    Outcome outcome;
    std::optional<Error> failure;  // if it is one-sided or has failed
  };

  LinkTerms terms_for(LinkKey key, bool dialed);
  std::shared_ptr<Stream> keep(Connection connection, int peer, std::function<void()> on_change);
  Task<DialResult> dial_over(LinkKey key, const Transport& transport, std::string earlier_failures);
  Task<> obtain(LinkKey key);
  Task<DialResult> dial(LinkKey key);
  bool can_use(const Transport& transport, int peer) const;
  void note_own_fault(LinkKey key, const Error& error);
  void deliver(LinkKey key, const Transport& transport, std::unique_ptr<Link> link);

  ControlContext& context_;
  std::vector<const Transport*> transports_;
  LinkTerms terms_;
  Mender* mender_;
  std::shared_ptr<Linger> linger_;
  LocalNicUser nic_user_;
  std::map<LinkKey, State> states_;

  mutable std::mutex mutex_;
  std::string gpu_bus_id_;
  std::vector<std::pair<LinkKey, std::unique_ptr<Link>>> news_;
  std::map<LinkKey, std::unique_ptr<Link>> for_proxy_;
  std::map<LinkKey, const char*> transport_names_;
  std::atomic<bool> has_news_{false};
};

}  // namespace ringlet::core
