// c10d's reconfigure interface, where PyTorch has it: a backend takes new members, named by
// handles.
#pragma once

#include "backend.hpp"

#ifdef C10D_BACKEND_HAS_RECONFIGURE
#include <ATen/core/ivalue.h>

namespace ringlet::pytorch {

// Reconfiguring blocks, so its Work is complete from the start.
class CompletedWork final : public c10d::Work {
 public:
  CompletedWork() { finish(); }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::NoneType::get());
    future->markCompleted();
    return future;
  }
};

inline c10d::ReconfigureHandle Backend::get_reconfigure_handle() const {
  return meeting_point_.handle();
}

inline WorkPointer Backend::reconfigure(const c10d::ReconfigureOptions& options) {
  std::vector<std::string> handles = std::visit(
      [](const auto& given) { return std::vector<std::string>(given.begin(), given.end()); },
      options.handles);
  if (!std::holds_alternative<std::vector<std::string>>(options.handles))
    std::ranges::sort(handles);
  const MeetingPoint::Invitation meeting = meeting_point_.read(handles, options.uuid);
  if (used_uuids_.contains(options.uuid))
    fail(c10::str("the uuid ", options.uuid, " has been used already; pass a new one each time"));
  nccl::Assignments settings = aliases_.settings();
  for (const auto& [name, value] : options.hints) settings.push_back(c10::str(name, "=", value));
  settings.push_back("RINGLET_SECRET=" + meeting.secret);
  const std::string name = c10::str("configuration ", options.uuid);
  const nccl::RingletConfig config(
      name, settings,
      to_seconds(timeout_for(options.timeout.value_or(std::chrono::milliseconds(0)))));

  // First, so that a peer that waits in a call of the old members fails, and comes here too.
  replace_communicator(unconfigured(config));
  used_uuids_.insert(options.uuid);
  ringlet_comm_t handle = nullptr;
  const int size = static_cast<int>(handles.size());
  check(ringlet_comm_init_at(meeting.root.c_str(), meeting.rank, size, config, &handle));
  rank_ = meeting.rank;
  size_ = size;
  options_->global_ranks_in_group.clear();
  replace_communicator(own(handle));
  return c10::make_intrusive<CompletedWork>();
}

inline void Backend::replace_communicator(const Communicator& communicator) {
  const std::shared_ptr<Group> old =
      std::exchange(group_, Groups::open(communicator, Watchdog::is_asked_for(aliases_)));
  launcher_.restart(group_, rank_);
  old->watcher->watchdog.disarm();
  old->close(Group::Closing::kPromptly);
}

inline c10::intrusive_ptr<Backend> Backend::create_unconfigured(int rank, int size,
                                                                std::chrono::milliseconds timeout,
                                                                const Aliases& aliases) {
  auto backend = c10::make_intrusive<Backend>(unconfigured(nullptr), timeout, aliases);
  backend->rank_ = rank;
  backend->size_ = size;
  return backend;
}

}  // namespace ringlet::pytorch
#endif
