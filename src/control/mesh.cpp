#include "control/mesh.hpp"

#include <unistd.h>

#include <cstdlib>
#include <set>

#include "net/wire.hpp"

namespace ringlet::core {
namespace {

Notice goodbye() { return {Notice::Kind::goodbye, Error(RINGLET_ERROR_PEER, "")}; }

// Never destroyed. A forked child starts its own, since the lock may have been held.
struct Living {
  std::mutex mutex;
  std::set<Mesh*> meshes;
  pid_t process = getpid();
};

Living& living() {
  static std::atomic<Living*> current{nullptr};
  Living* known = current;
  if (known != nullptr && known->process == getpid()) return *known;
  auto made = std::make_unique<Living>();
  return current.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

void say_all_goodbyes() {
  const std::lock_guard lock(living().mutex);
  for (Mesh* mesh : living().meshes) mesh->spread(goodbye());
}

}  // namespace

Mesh::Mesh() {
  [[maybe_unused]] static const int hooked = std::atexit(say_all_goodbyes);
  const std::lock_guard lock(living().mutex);
  living().meshes.insert(this);
}

Mesh::~Mesh() {
  spread(goodbye());
  const std::lock_guard lock(living().mutex);
  living().meshes.erase(this);
}

void Mesh::spread(const Notice& notice) {
  const std::lock_guard lock(mutex_);
  spread_.push_back(notice.encode());
  for (const Connection& neighbour : neighbours_) neighbour.send_now(spread_.back());
}

Task<std::optional<std::string>> Mesh::listen(Connection connection, int ranks,
                                              std::function<void(const Notice&)> heard) {
  std::list<Connection>::iterator entry;
  {
    const std::lock_guard lock(mutex_);
    entry = neighbours_.insert(neighbours_.end(), std::move(connection));
    for (const std::string& message : spread_) entry->send_now(message);
  }
  std::optional<std::string> loss;
  try {
    while (true) {
      const std::string message = co_await entry->receive(never);
      const Notice notice = Notice::decode(message, ranks);
      if (notice.kind == Notice::Kind::goodbye) break;
      heard(notice);
    }
  } catch (const Error& error) {
    loss = error.what();
  }
  const std::lock_guard lock(mutex_);
  neighbours_.erase(entry);
  co_return loss;
}

}  // namespace ringlet::core
