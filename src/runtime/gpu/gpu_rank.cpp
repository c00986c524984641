#include "runtime/gpu/gpu_rank.hpp"

#include <set>

#include "base/log.hpp"
#include "runtime/gpu/gpu_fabric.hpp"
#include "runtime/internal_calls.hpp"

namespace ringlet::core {
namespace {

bool is_to_self(const Call& call, int rank, Collective collective) {
  return call.signature.collective == collective && call.peer == rank;
}

// Each send to the rank itself, with the receive of the same number.
std::vector<std::pair<const Call*, const Call*>> pair_with_self(GpuRank::Calls calls, int rank) {
  std::vector<std::pair<const Call*, const Call*>> pairs;
  std::size_t sends = 0;
  std::size_t receives = 0;
  for (const Call* call : calls) {
    const bool sending = is_to_self(*call, rank, Collective::send);
    if (!sending && !is_to_self(*call, rank, Collective::recv)) continue;
    const std::size_t index = sending ? sends++ : receives++;
    if (index == pairs.size()) pairs.emplace_back();
    (sending ? pairs[index].first : pairs[index].second) = call;
  }
  return pairs;
}

}  // namespace

GpuRank::GpuRank(Communicator& communicator, Device& device, std::size_t host_piece_bytes)
    : device(device),
      communicator_(communicator),
      settings_(communicator.configuration.settings),
      piece_bytes_(gpu_piece_bytes(communicator.layout, settings_, host_piece_bytes)),
      launcher_(device, settings_),
      wiring_(std::in_place, communicator.services(), communicator.control(), device, settings_,
              piece_bytes_,
              ProxyHooks{[this] { return launcher_.idle(); },
                         [this](int peer) { watchdog_.note_closed_link(peer); }}),
      registry_(std::in_place, communicator.services(), communicator.control().connections(),
                device, settings_),
      plans_(device, communicator.rank, piece_bytes_),
      batch_(*registry_, communicator.rank, communicator.size, piece_bytes_),
      finite_check_(settings_.checks.finite != Checks::Finite::off
                        ? std::make_unique<GpuFiniteCheck>(communicator.services(), device)
                        : nullptr),
      meter_(communicator.services(), device, !settings_.gpu_messages_by_peer),
      watchdog_(communicator.services(), PinnedPool::of(device), finite_check_.get()) {
  communicator.control().links().set_gpu(device.identity.bus_id.data());
}

template <typename Action>
void GpuRank::guarded(Calls calls, Action action) {
  const std::lock_guard lock(mutex_);
  if (!wiring_)
    fail(RINGLET_ERROR_INVALID_USAGE, "the communicator was destroyed before the call started");
  ErrorState& errors = communicator_.errors;
  try {
    collect_fault();
    errors.throw_if_failed();
    action();
  } catch (...) {
    errors.fail_here(current_error());
    launcher_.spoil(calls, communicator_.rank, communicator_.size);
    throw Error(errors.error());
  }
}

void GpuRank::check_device(int ordinal) const {
  if (ordinal == device.identity.ordinal) return;
  refuse("rank {} passed a buffer on GPU {}, but its communicator uses GPU {}", communicator_.rank,
         ordinal, device.identity.ordinal);
}

void GpuRank::check(Calls calls) const {
  const int rank = communicator_.rank;
  for (const Call* call : calls) {
    check_device(call->device);
    if (const std::optional<Obstacle> obstacle = device.stream_obstacle(call->stream)) {
      refuse("the stream cannot be used for buffers on GPU {}: {}", device.identity.ordinal,
             obstacle->reason);
    }
    if (call->stream == calls[0]->stream ||
        device.capturing(call->stream) == device.capturing(calls[0]->stream))
      continue;
    fail(RINGLET_ERROR_INVALID_USAGE,
         "a group's calls on one communicator are one kernel, so all their streams must be "
         "captured, or none");
  }
  for (const auto& [send, receive] : pair_with_self(calls, rank)) {
    if (send == nullptr || receive == nullptr) {
      fail(RINGLET_ERROR_INVALID_USAGE,
           "on a GPU, a send to the rank itself and its receive must be in one group");
    }
    Signature expected = receive->signature;
    expected.collective = Collective::send;
    if (send->signature == expected &&
        (send->tag == receive->tag || receive->tag == RINGLET_ANY_TAG))
      continue;
    refuse("rank {} called {} to itself with tag {}, but {} with tag {}", rank,
           describe(send->signature, send->label), send->tag,
           describe(receive->signature, receive->label), receive->tag);
  }
}

bool GpuRank::is_first_use(Calls calls) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(calls,
                             [&](const Call* call) { return plans_.find(*call) == nullptr; });
}

void GpuRank::prepare(Calls calls) {
  guarded(calls, [&] {
    for (const Call* call : calls) {
      if (call->is_point_to_point()) continue;
      if (plans_.find(*call) != nullptr) {
        // It takes the next number without waiting for the host's earlier calls to run.
        watchdog_.note_call(
            communicator_.services().calls.record_gpu_call(call->signature, call->label));
      } else {
        prepare_collective(*call);
      }
    }
    prepare_messages(calls);
  });
}

void GpuRank::launch(Calls calls) {
  guarded(calls, [&] {
    fill_batch(calls);
    launch_batch(calls);
  });
}

void GpuRank::prepare_collective(const Call& call) {
  announce(communicator_, call);
  watchdog_.note_call(communicator_.services().calls.latest());
  if (plans_.blocks() == 0) agree_on_gpus(call.timeout);
  launcher_.prepare(call, watchdog_);
  const DevicePlan& plan = plans_.make(call);
  if (plan.needs_scratch && !scratch_)
    scratch_ = device.allocate(4 * piece_bytes_ * plans_.blocks(), Sharing::none);
  wiring_->connect_blocks(plan.peers, plan.work_item.groups * plan.work_item.lanes,
                          describe(call.signature, call.label), call.timeout);
  barrier(communicator_, "the end of a first use of the GPU", call.timeout);
}

void GpuRank::agree_on_gpus(double timeout) {
  const std::vector<std::string> gpu_infos =
      share(communicator_, plans_.gpu_info(), "the ranks' GPUs", timeout);
  std::vector<int> threads =
      plans_.agree(gpu_infos, communicator_.layout, settings_, communicator_.network());
  std::erase_if(threads, [&](int rank) { return !communicator_.roster.shares_process(rank); });
  if (threads.size() < 2) return;
  wiring_->note_shared_gpu();
  const auto hazard = device.sharing_hazard(static_cast<int>(threads.size()));
  if (hazard && threads[0] == communicator_.rank) {
    log(RINGLET_LOG_WARNING, "{} ranks share GPU {} in one process, and may deadlock: {}",
        threads.size(), device.identity.ordinal, hazard->reason);
  }
}

void GpuRank::prepare_messages(Calls calls) {
  std::set<int> peers;
  const Call* first = nullptr;
  for (const Call* call : calls) {
    if (!call->is_point_to_point()) continue;
    launcher_.prepare(*call, watchdog_);
    plans_.make(*call);
    if (call->peer == communicator_.rank || wiring_->has_message_wires(call->peer)) continue;
    peers.insert(call->peer);
    if (first == nullptr) first = call;
  }
  if (first != nullptr)
    wiring_->connect_messages({peers.begin(), peers.end()},
                              describe(first->signature, first->label), first->timeout);
}

void GpuRank::fill_batch(Calls calls) {
  batch_.clear();
  for (const Call* call : calls) {
    if (is_legacy_stream(call->stream) && wiring_->shares_gpu()) {
      fail(RINGLET_ERROR_INVALID_USAGE,
           "it shares GPU {} with another rank of its process, and on the legacy default stream "
           "their kernels "
           "would wait for each other; give each rank a non-blocking stream of its own",
           device.identity.ordinal);
    }
    const DevicePlan& plan = *plans_.find(*call);
    if (!call->is_point_to_point()) {
      batch_.add_collective(*call, plan, communicator_.services().finite.covers(call->signature));
      communicator_.services().calls.note_algorithm(plan.algorithm->name);
    } else if (call->peer != communicator_.rank) {
      batch_.add_message(*call, plan);
    }
  }
  for (const auto& [send, receive] : pair_with_self(calls, communicator_.rank)) {
    Call copy = *send;
    copy.output = receive->output;
    batch_.add_message(copy, *plans_.find(copy));
  }
}

// The most for one launch, half of them for each direction. The two ends need not agree.
int GpuRank::message_blocks(Calls calls) const {
  const int sharers = wiring_->shares_gpu() ? communicator_.roster.ranks_in_this_process() : 1;
  const int multiprocessors = device.identity.multiprocessors / sharers;
  int most = multiprocessors / kernels_at_once;
  if (settings_.gpu_messages_by_peer) {
    // A send and a receive for every peer may all wait at once, beside a collective.
    const int for_each_peer = (multiprocessors - most) / std::max(communicator_.size - 1, 1);
    most = std::min<std::ptrdiff_t>(most, for_each_peer * std::ssize(calls));
  }
  return std::clamp(most, 2, max_message_blocks);
}

Monitoring GpuRank::monitoring_of(Calls calls) {
  Monitoring monitoring{};
  meter_.describe(calls, monitoring);
  if (finite_check_) finite_check_->describe(monitoring);
  if (meter_.trace() == nullptr) return monitoring;
  GpuTrace::TracedLaunch traced{
      {}, launcher_.sequence_of(*calls[0]), device.capturing(calls[0]->stream)};
  for (const Call* call : calls) {
    const bool is_message = call->is_point_to_point();
    traced.calls.push_back({call->signature, std::string(call->label), is_message ? call->peer : -1,
                            call->bytes(communicator_.size),
                            is_message ? "" : plans_.find(*call)->algorithm->name});
  }
  meter_.trace()->add(std::move(traced), monitoring);
  return monitoring;
}

void GpuRank::launch_batch(Calls calls) {
  Launch parameter{.wires = wiring_->table(),
                   .scratch = scratch_ ? scratch_->data : nullptr,
                   .piece_bytes = static_cast<std::uint32_t>(piece_bytes_),
                   .channels = static_cast<std::uint32_t>(wiring_->channels),
                   .monitoring = monitoring_of(calls)};
  const std::span<const std::byte> bytes =
      batch_.finish(parameter, message_blocks(calls), wiring_->wires());
  launcher_.launch(calls, batch_, bytes, parameter, *wiring_);
  if (!launcher_.has_captured()) return;
  watchdog_.note_capture();
  meter_.note_capture();
}

void GpuRank::add_registration(std::byte* memory, std::size_t bytes) {
  guarded({}, [&] {
    barrier(communicator_, "ringlet_comm_register", settings_.timeout);
    registry_->add(memory, bytes);
    barrier(communicator_, "the end of ringlet_comm_register", settings_.timeout);
  });
}

void GpuRank::offer_registration(std::byte* memory, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  revoke_withdrawn_if_unused();
  registry_->offer(memory, bytes);
}

bool GpuRank::has_registration(const std::byte* memory) {
  const std::lock_guard lock(mutex_);
  return memory != nullptr && registry_->contains(memory);
}

void GpuRank::withdraw_registration(const std::byte* memory) {
  const std::lock_guard lock(mutex_);
  registry_->withdraw(memory);
  revoke_withdrawn_if_unused();
}

// A graph may lend the memory again at any replay, and after a failure a peer's kernel may yet read
// it. A kernel that has ended may have failed, so the failure is looked for last.
void GpuRank::revoke_withdrawn_if_unused() {
  if (launcher_.has_captured() || !launcher_.idle()) return;
  if (!report_fault() && !communicator_.errors.failed()) registry_->revoke_withdrawn();
}

bool GpuRank::idle() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return lock && launcher_.idle();
}

void GpuRank::remove_registration(const std::byte* memory) {
  if (const std::lock_guard lock(mutex_); registry_->number_of(memory) == 0)
    refuse("memory is {}, which was offered; call ringlet_comm_withdraw",
           static_cast<const void*>(memory));
  guarded({}, [&] {
    finish_kernels();
    // Its label shows whether all ranks mean the same registration.
    barrier(communicator_,
            fmt::format("ringlet_comm_deregister of #{}", registry_->number_of(memory)),
            settings_.timeout);
    registry_->remove(memory);
    barrier(communicator_, "the end of ringlet_comm_deregister", settings_.timeout);
  });
}

void GpuRank::update_counters() {
  meter_.update();
  if (finite_check_) finite_check_->report();
}

void GpuRank::collect_fault() {
  await_gpu([&] { return !report_fault(); }, never);
}

void GpuRank::finish_kernels() {
  await_gpu([&] { return launcher_.idle(); }, never);
  collect_fault();
}

void GpuRank::close() {
  const std::lock_guard lock(mutex_);
  try {
    finish_kernels();
    launcher_.end_unseen_replays(watchdog_);
  } catch (...) {
    communicator_.errors.fail_here(current_error());
  }
  meter_.stop();
  registry_.reset();
  wiring_.reset();
}

}  // namespace ringlet::core
