#include "runtime/communicator.hpp"

#include "base/text.hpp"
#include "control/offers.hpp"
#include "runtime/gpu/gpu_rank.hpp"
#include "runtime/gpu/gpus.hpp"
#include "runtime/progress.hpp"
#include "runtime/setup/fabric.hpp"

namespace ringlet::core {
namespace {

void hand_back(Operation& operation) {
  const std::shared_ptr<Operation> alive = std::move(operation.keep_alive);
  operation.done.store(true);
}

}  // namespace

void Configuration::load() {
  Planner::check(settings);
  check_transports(settings.transports);
  choose_host_kernels(settings.simd);
  if (!settings.trace.empty()) Trace::open(settings.trace);
  if (!settings.tuning.empty()) {
    tuning = Tuning::read(settings.tuning);
    tuning->require_this_hardware(settings.tuning);
  }
  settings.tuning_digest = tuning ? hash_text(tuning->text()) : 0;
}

Communicator::Communicator(Configuration given, Roster members, Presence presence,
                           Deadline deadline)
    : configuration(std::move(given)),
      roster(std::move(members)),
      layout(layout_of(roster)),
      rank(roster.rank),
      size(roster.size()),
      gpus(find_gpus()),
      errors(roster, configuration.name),
      crowded_(layout.crowding[layout.host_of[rank]] > 1) {
  roster.require_agreement();
  const Settings& settings = configuration.settings;
  std::vector<const Transport*> transports = own_transports(roster, settings);
  Fabric fabric =
      fabric_of(layout, common_transports(roster, transports), settings, configuration.tuning);
  network_ = fabric.between_hosts;
  piece_bytes_ = fabric.piece_bytes;
  const auto first = fabric.order.begin() + fabric.host_starts[layout.host_of[rank]];
  const LinkTerms terms{
      .piece_bytes = piece_bytes_,
      .rail = static_cast<int>(std::find(first, fabric.order.end(), rank) - first),
      .settings = &settings,
      .numa_node = roster.peers[rank].placement.numa_node};
  control_.emplace(roster, errors, calls_, std::move(presence), std::move(transports), terms,
                   deadline);
  watchdog_.emplace(roster, errors, calls_, control_->inquiry());
  engine_.emplace(services(), control_->links(), control_->doorbell(),
                  Planner(std::move(fabric), settings), choose_host_kernels(settings.simd));
  if (!settings.trace.empty()) engine_->trace.emplace(settings.trace, rank, configuration.name);
}

Communicator::~Communicator() = default;

GpuRank& Communicator::gpu_rank(int device) {
  if (GpuRank* made = gpu_rank()) return *made;
  Device& opened = require_gpus().open(device);
  const std::lock_guard lock(parts_mutex_);
  if (!control_)
    fail(RINGLET_ERROR_INVALID_USAGE, "the communicator was destroyed before the call started");
  if (!gpu_rank_) gpu_rank_ = std::make_unique<GpuRank>(*this, opened, piece_bytes_);
  made_gpu_rank_.store(gpu_rank_.get(), std::memory_order_release);
  return *gpu_rank_;
}

void Communicator::abort(const char* reason) {
  const std::lock_guard lock(parts_mutex_);
  if (!control_) return;
  std::string message = roster.describe(rank) + " aborted";
  if (reason != nullptr && *reason != '\0') message += fmt::format(": {}", reason);
  errors.fail({RINGLET_ERROR_ABORTED, message, {rank}});
}

std::optional<Error> Communicator::failure(bool counting_deaths) {
  std::unique_lock lock(parts_mutex_);
  while (control_ && gpu_rank_ && gpu_rank_->report_fault()) {
    lock.unlock();  // so that an abort need not wait
    sleep_on({}, after(0.001));
    lock.lock();
  }
  if (control_ && counting_deaths) errors.fail_if_any_died();
  return errors.failed() ? std::optional(errors.error()) : std::nullopt;
}

void Communicator::note(const Call& call) {
  if (try_drive()) {
    take_submissions();
    const bool noted = engine_->note_at_once(call.in_role(Role::note));
    stop_driving();
    if (noted) return;
  }
  const std::shared_ptr<Operation> operation = Operation::lasting(call.in_role(Role::note));
  operation->keep_alive = operation;
  OperationQueue one;
  one.push(*operation);
  submit(one, false);
}

void Communicator::run(Call&& call) {
  if (!try_drive()) return run_by_submission(std::move(call));
  take_submissions();
  Patience patience(crowded_);
  const Engine::HeadStart head_start =
      engine_->hurry(call, [&] { return !has(submitted) && patience.idle(); });
  if (head_start.is_complete) return stop_driving();
  run_as_driver(std::move(call), head_start, patience);
}

[[gnu::noinline]] void Communicator::run_as_driver(Call&& call, Engine::HeadStart head_start,
                                                   Patience patience) {
  Operation operation{std::move(call)};
  engine_->resume(operation, head_start);
  // No other thread can be waiting for it, so it is handed back with no fence.
  own_ = &operation;
  drive_until([&] { return own_ == nullptr; }, never, patience);
  stop_driving();
  if (operation.error) throw Error(*operation.error);
}

[[gnu::noinline]] void Communicator::run_by_submission(Call&& call) {
  const auto alive = shared_from_this();
  Operation operation{std::move(call)};
  OperationQueue one;
  one.push(operation);
  submit(one, true);
  wait(operation, never);
  if (operation.error) throw Error(*operation.error);
}

void Communicator::submit(OperationQueue operations, bool caller_waits) {
  if (!caller_waits) start_progress_thread();
  {
    const std::lock_guard lock(mutex_);
    while (closed_ && !operations.empty()) {
      operations.front().error.emplace(RINGLET_ERROR_INVALID_USAGE,
                                       "the communicator was destroyed before the call started");
      hand_back(operations.pop());
    }
    if (closed_) return;
    operations.move_to(submission_queue_);
    state_ |= submitted;
    if (asleep_.load()) control_->doorbell().ring();
  }
  if (!caller_waits && !has(progress_lock)) offer_to_progress_thread(shared_from_this());
}

bool Communicator::wait(const Operation& operation, Deadline deadline) {
  const auto done = [&] { return operation.done.load(); };
  while (!done()) {
    if (try_drive()) {
      drive_until(done, deadline, Patience(crowded_));
      stop_driving();
      break;
    }
    if (!await([&] { return done() || !has(progress_lock); }, deadline)) break;
  }
  return done();
}

bool Communicator::drain(Deadline deadline) {
  const auto drained = [&] {
    if (!try_drive()) return false;
    pass();
    const bool host_idle = idle();
    stop_driving();
    return host_idle && (gpu_rank() == nullptr || gpu_rank()->idle());
  };
  return await_gpu(drained, deadline);
}

void Communicator::close() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  while (!try_drive()) await([&] { return !has(progress_lock); }, never);
  drive_until([&] { return idle(); }, never, Patience(crowded_));
  // The progress lock is never given back.
  if (GpuRank* gpu = gpu_rank()) gpu->close();
  failure();  // takes in a kernel's last fault
  const std::lock_guard lock(parts_mutex_);
  engine_.reset();
  control_.reset();
}

void Communicator::stop_driving() {
  const bool busy = !engine_->idle();
  std::uint32_t only_driven = progress_lock;
  if (!busy && state_.compare_exchange_strong(only_driven, 0)) return;
  std::shared_ptr<Communicator> alive = shared_from_this();
  state_ &= ~progress_lock;
  notify();
  if (busy || has(submitted)) offer_to_progress_thread(std::move(alive));
}

bool Communicator::pass() {
  take_submissions();
  const bool moved = engine_->pass();
  if (engine_->finished.empty()) return moved;
  while (!engine_->finished.empty()) {
    Operation& operation = engine_->take_finished();
    if (&operation == own_) {
      own_ = nullptr;
    } else {
      hand_back(operation);
    }
  }
  notify();
  return true;
}

void Communicator::sleep(std::span<Communicator* const> driven, const Doorbell* doorbell,
                         Deadline deadline) {
  thread_local std::vector<pollfd> descriptors;
  descriptors.clear();
  if (doorbell != nullptr) descriptors.push_back(doorbell->watch());
  bool stuck = true;
  for (Communicator* communicator : driven) {
    communicator->asleep_.store(true);
    deadline = std::min(deadline, communicator->engine_->arm(descriptors));
    stuck &= !communicator->has(submitted) && !communicator->pass() &&
             communicator->engine_->still_stuck();
  }
  try {
    if (stuck) sleep_on(descriptors, deadline);
  } catch (const Error& error) {
    for (Communicator* communicator : driven) communicator->errors.fail_here(error);
  }
  for (Communicator* communicator : driven) {
    communicator->asleep_.store(false, std::memory_order_relaxed);
    communicator->engine_->disarm(descriptors);
  }
  if (doorbell != nullptr && descriptors[0].revents != 0) doorbell->clear();
}

template <typename Condition>
bool Communicator::drive_until(Condition condition, Deadline deadline, Patience patience) {
  while (true) {
    const bool moved = pass();
    if (condition()) return true;
    if (deadline != never && Clock::now() >= deadline) return false;
    if (moved) {
      patience.reset();
    } else if (!patience.idle()) {
      Communicator* const self = this;
      sleep({&self, 1}, nullptr, deadline);
    }
  }
}

template <typename Condition>
bool Communicator::await(Condition condition, Deadline deadline) {
  std::unique_lock lock(mutex_);
  state_ += one_waiter;
  const bool met = changed_.wait_until(lock, deadline, condition);
  state_ -= one_waiter;
  return met;
}

[[gnu::noinline]] void Communicator::start_submitted() {
  OperationQueue taken;
  {
    const std::lock_guard lock(mutex_);
    submission_queue_.move_to(taken);
    state_ &= ~submitted;
  }
  while (!taken.empty()) engine_->start(taken.pop());
}

void Communicator::notify() {
  if (state_.load() < one_waiter) return;
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

}  // namespace ringlet::core
