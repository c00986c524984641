#include "transports/shm/peer_process.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <map>
#include <mutex>

#include "base/fork.hpp"
#include "base/per_process.hpp"
#include "transports/shm/heap.hpp"

namespace ringlet::core::shm {
namespace {

struct Processes {
  Processes() {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) fail_system("create a pipe");
    exit_pipe = Descriptor(ends[0]);
    held_open = Descriptor(ends[1]);
  }

  Descriptor exit_pipe;
  Descriptor held_open;  // by this process alone: a forked child loses it
  std::mutex mutex;
  std::map<std::pair<ino_t, ino_t>, std::weak_ptr<PeerProcess>> peers;
};

ino_t inode_of(const Descriptor& file) {
  struct stat status {};
  if (fstat(file.get(), &status) < 0) fail_system("identify a peer's file");
  return status.st_ino;
}

pid_t process_at(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.pid : 0;
}

enum class Event : std::uint32_t { wake_up, exit };

bool add_to(const Descriptor& events, const Descriptor& source, std::uint32_t flags, Event kind) {
  epoll_event event{flags, {.u32 = static_cast<std::uint32_t>(kind)}};
  return epoll_ctl(events.get(), EPOLL_CTL_ADD, source.get(), &event) == 0;
}

}  // namespace

Task<std::shared_ptr<PeerProcess>> PeerProcess::meet(Connection& connection, bool dialed,
                                                     Deadline deadline) {
  auto& processes = per_process<Processes>();
  // The ends take turns. A user may have only so many descriptors in flight, so two ends that both
  // sent first could wait for ever for each other to take theirs.
  Descriptor exit_pipe;
  Descriptor heap;
  for (const bool sends : std::array{dialed, !dialed}) {
    if (sends) {
      co_await connection.send_file(processes.exit_pipe, deadline);
      co_await connection.send_file(heap_file(), deadline);
    } else {
      exit_pipe = co_await connection.receive_file(deadline);
      heap = co_await connection.receive_file(deadline);
    }
  }
  pid_t id = process_at(connection.socket());
  // Some sandboxes answer with the caller's own number.
  if (id == getpid() && inode_of(exit_pipe) != inode_of(processes.exit_pipe)) id = 0;
  const std::lock_guard lock(processes.mutex);
  std::erase_if(processes.peers, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<PeerProcess>& known = processes.peers[{inode_of(exit_pipe), inode_of(heap)}];
  std::shared_ptr<PeerProcess> peer = known.lock();
  if (!peer)
    known = peer = std::make_shared<PeerProcess>(std::move(exit_pipe), std::move(heap), id);
  co_return peer;
}

PeerProcess::PeerProcess(Descriptor exit_pipe, Descriptor heap, pid_t id)
    : exit_pipe_(std::move(exit_pipe)),
      heap_(std::move(heap)),
      socket_(datagram_socket()),
      id_(id) {}

void PeerProcess::check_all() {
  auto& processes = per_process<Processes>();
  const std::lock_guard lock(processes.mutex);
  for (const auto& [inodes, known] : processes.peers) {
    const std::shared_ptr<PeerProcess> peer = known.lock();
    if (!peer || peer->ended_) continue;
    pollfd pipe{peer->exit_pipe_.get(), 0, 0};
    peer->ended_ = poll(&pipe, 1, 0) > 0;
  }
}

void PeerProcess::announce_exit() {
  try {
    per_process<Processes>().held_open = {};
  } catch (const Error&) {
    return;  // it had no pipe yet, and so no peer
  }
}

bool PeerProcess::read(std::uint64_t address, std::span<std::byte> place) const {
  // A seccomp filter may answer this system call by killing the process.
  if (prctl(PR_GET_SECCOMP) != 0) return false;
  const iovec to{place.data(), place.size()};
  const iovec from{std::bit_cast<void*>(address), place.size()};
  if (process_vm_readv(id_, &to, 1, &from, 1, 0) != std::ssize(place)) return false;
  // Once the peer has ended, another process may have its number.
  pollfd pipe{exit_pipe_.get(), 0, 0};
  return poll(&pipe, 1, 0) == 0;
}

void PeerProcess::wake(std::uint64_t address) const {
  // A socket also refuses once too many of its datagrams lie unread anywhere. A new one refuses
  // only if this sleeper's queue is full, which wakes it as well.
  if (!send_datagram(socket_, address)) send_datagram(datagram_socket(), address);
}

Sleeper& Sleeper::of_this_thread() {
  // A key owns it, because `exit` destroys thread-local objects before it runs the handlers, and
  // those may still make calls.
  thread_local Sleeper* own = nullptr;
  if (own != nullptr && own->forks_ == fork_count.load(std::memory_order_relaxed)) return *own;
  static const pthread_key_t owner = [] {
    pthread_key_t key = 0;
    const int error = pthread_key_create(&key, [](void*) { delete std::exchange(own, nullptr); });
    if (error != 0) fail_system("create a thread-local key", error);
    return key;
  }();
  delete std::exchange(own, nullptr);
  own = new Sleeper;
  pthread_setspecific(owner, own);
  return *own;
}

Sleeper::Sleeper()
    : address_(random_key()),
      socket_(datagram_socket(address_)),
      events_(Descriptor::checked(epoll_create1(EPOLL_CLOEXEC), "create an epoll set")),
      forks_(fork_count) {
  if (!add_to(events_, socket_, EPOLLIN, Event::wake_up)) fail_system("watch a socket");
}

void Sleeper::watch(const PeerProcess& peer) const {
  if (!add_to(events_, peer.exit_pipe(), EPOLLONESHOT, Event::exit) && errno != EEXIST)
    fail_system("watch a peer's process");
}

pollfd Sleeper::arm() {
  armed_ = true;
  return {events_.get(), POLLIN, 0};
}

void Sleeper::clear() {
  if (!std::exchange(armed_, false)) return;
  epoll_event events[16];
  const int count = epoll_wait(events_.get(), events, std::size(events), 0);
  for (int i = 0; i < count; ++i) {
    if (static_cast<Event>(events[i].data.u32) == Event::exit) {
      PeerProcess::check_all();
    } else {
      mmsghdr datagrams[16] = {};
      recvmmsg(socket_.get(), datagrams, std::size(datagrams), 0, nullptr);
    }
  }
}

}  // namespace ringlet::core::shm
