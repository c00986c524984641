#include "runtime/gpu/mapper.hpp"

#include <algorithm>
#include <set>

#include "base/log.hpp"
#include "base/thread.hpp"
#include "transports/cuda_ipc/pinned_pool.hpp"

namespace ringlet::core {
namespace {

constexpr double longest_nap = 0.05;

// The lender's message. The borrower answers an offer with its address for the range, or 0.
struct Loan {
  std::uint64_t number = 0;
  std::uint64_t address = 0;  // in the lender's process
  std::uint64_t bytes = 0;    // 0 revokes the offer
  Export::Terms terms;        // for another process
};

}  // namespace

Mapper::Mapper(const Roster& roster, ConnectionBroker& connections, Device& device,
               const Settings& settings)
    : rank_(roster.rank),
      ranks_(roster.size()),
      connections_(connections),
      device_(device),
      settings_(settings) {
  for (int peer = 0; peer < ranks_; ++peer) {
    if (peer != rank_ && roster.shares_host(peer)) peers_.push_back(peer);
  }
  if (peers_.empty()) return;
  thread_ = start_thread("ringlet-mapper", [this] {
    try {
      for (const int peer : peers_) {
        const bool is_lower = rank_ < peer;
        reactor_.spawn(lend_to(peer, is_lower ? Topic::offers_up : Topic::offers_down));
        reactor_.spawn(borrow_from(peer, is_lower ? Topic::offers_down : Topic::offers_up));
      }
      reactor_.run();
    } catch (...) {
      log(RINGLET_LOG_WARNING, "rank {} maps no more registered memory: {}", rank_,
          current_error().what());
    }
    reactor_.cancel_all();
  });
}

Mapper::~Mapper() {
  reactor_.stop();
  if (thread_.joinable()) thread_.join();
  std::vector<Holdings> holdings;
  holdings.reserve(borrowed_.size());
  for (auto& [key, memory] : borrowed_) holdings.emplace_back().borrowed = std::move(memory);
  PinnedPool::of(device_).retire(std::move(holdings));
}

std::shared_ptr<Mapper::Offer> Mapper::offer(std::span<std::byte> range) {
  auto made = std::make_shared<Offer>();
  made->range = range;
  made->number = ++offered_;
  if (peers_.empty()) return made;
  reactor_.post([this, made] {
    offers_[made->number] = made;
    reactor_.notify(&offers_);
  });
  return made;
}

void Mapper::revoke(const Offer& offer) {
  if (peers_.empty()) return;
  reactor_.post([this, number = offer.number] {
    offers_.erase(number);
    reactor_.notify(&offers_);
  });
}

Task<Handshake> Mapper::meet(int peer, Topic topic) {
  connections_.request(peer, topic);
  std::optional<Connection> connection = connections_.take(peer, topic, reactor_);
  for (double nap = 1e-3; !connection; nap = std::min(nap * 1.1, longest_nap)) {
    co_await reactor_.sleep(after(nap));
    connection = connections_.take(peer, topic, reactor_);
  }
  const std::string terms = "offers";
  Handshake handshake = co_await Handshake::open(std::move(*connection), device_, terms);
  co_return handshake;
}

Task<> Mapper::lend_to(int peer, Topic topic) {
  Handshake handshake = co_await meet(peer, topic);
  if (!may_map(handshake, settings_)) co_return;
  std::set<std::uint64_t> lent;
  const auto is_revoked = [this](std::uint64_t number) { return !offers_.contains(number); };
  for (std::uint64_t latest = 0;;) {
    const auto revoked = std::ranges::find_if(lent, is_revoked);
    const auto next = offers_.upper_bound(latest);
    if (revoked != lent.end()) {
      const std::string message = Writer().put(Loan{.number = *revoked}).bytes();
      lent.erase(revoked);
      co_await handshake.connection().send(message, never);
    } else if (next != offers_.end()) {
      lent.insert(latest = next->first);
      const std::shared_ptr<Offer> offer = next->second;
      co_await lend(handshake, peer, offer);
    } else {
      co_await reactor_.wait_for(&offers_);
    }
  }
}

Task<> Mapper::lend(Handshake& handshake, int peer, std::shared_ptr<Offer> offer) {
  const std::span range = offer->range;
  Export exported;
  try {
    if (!handshake.same_process()) exported = device_.export_range(range.data(), range.size());
  } catch (const Error&) {
    note_staging(peer);
    co_return;
  }
  const Loan loan{offer->number, reinterpret_cast<std::uintptr_t>(range.data()), range.size(),
                  exported.terms};
  const std::string message = Writer().put(loan).bytes();
  co_await handshake.connection().send(message, never);
  if (exported.file) co_await handshake.connection().send_file(exported.file, never);
  const std::string answer = co_await handshake.connection().receive(never);
  try {
    const auto address = Reader(answer).get<std::uint64_t>();
    if (address != 0) publish(*offer, peer, address);
  } catch (const Error&) {
    note_staging(peer);
  }
}

Task<> Mapper::borrow_from(int peer, Topic topic) {
  Handshake handshake = co_await meet(peer, topic);
  while (true) {
    const std::string message = co_await handshake.connection().receive(never);
    const auto loan = Reader(message).get<Loan>();
    const std::pair key(peer, loan.number);
    if (loan.bytes == 0) {
      borrowed_.erase(key);
      continue;
    }
    Export exported;
    exported.terms = loan.terms;
    if (loan.terms.sharing == Sharing::descriptor)
      exported.file = co_await handshake.connection().receive_file(never);
    std::uint64_t address = 0;
    try {
      if (!device_.may_reach(handshake.peer()))
        fail(RINGLET_ERROR_SYSTEM, "the two GPUs have no peer access");
      if (handshake.same_process()) {
        device_.reach(handshake.peer().ordinal, reinterpret_cast<std::byte*>(loan.address),
                      loan.bytes);
        address = loan.address;
      } else {
        const DeviceMemoryPtr& memory = borrowed_[key] = device_.import(exported);
        address = reinterpret_cast<std::uintptr_t>(memory->data);
      }
    } catch (const Error&) {
      note_staging(peer);
    }
    const std::string answer = Writer().put(address).bytes();
    co_await handshake.connection().send(answer, never);
  }
}

void Mapper::publish(Offer& offer, int peer, std::uint64_t address) {
  const std::size_t table_bytes = ranks_ * sizeof address;
  if (!offer.tables) offer.tables = device_.allocate(peers_.size() * table_bytes, Sharing::none);
  offer.addresses.resize(ranks_);
  offer.addresses[peer] = address;
  std::byte* table = offer.tables->data + offer.tables_used++ * table_bytes;
  device_.write(table, offer.addresses.data(), table_bytes);
  offer.seen_at = reinterpret_cast<const std::uint64_t*>(table);
  log(RINGLET_LOG_INFO, "rank {} has mapped the {} bytes that rank {} offered", peer,
      offer.range.size(), rank_);
}

// In a handler.
void Mapper::note_staging(int peer) const {
  log(RINGLET_LOG_INFO, "ranks {} and {} cannot map each other's registered memory: {}", rank_,
      peer, current_error().what());
}

}  // namespace ringlet::core
