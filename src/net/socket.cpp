#include "net/socket.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>

#include "base/error.hpp"

namespace ringlet::core {
namespace {

constexpr int stream_type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;

struct SocketAddress {
  union {
    sockaddr any;
    sockaddr_in ipv4;
    sockaddr_in6 ipv6;
    sockaddr_un local{};
  };
  socklen_t size = sizeof local;

  SocketAddress() = default;

  SocketAddress(const Address& address, std::uint16_t port) {
    if (address.family() == Family::ipv4) {
      ipv4 = {AF_INET, htons(port), {}, {}};
      std::memcpy(&ipv4.sin_addr, &address.bytes[12], 4);
      size = sizeof ipv4;
    } else {
      ipv6 = {AF_INET6, htons(port), 0, {}, 0};
      std::memcpy(&ipv6.sin6_addr, address.bytes.data(), 16);
      size = sizeof ipv6;
    }
  }

  explicit SocketAddress(std::string_view name) {
    local.sun_family = AF_UNIX;
    size = offsetof(sockaddr_un, sun_path) + 1 +
           name.copy(local.sun_path + 1, sizeof local.sun_path - 1);
  }
};

SocketAddress datagram_address(std::uint64_t address) {
  char name[32];
  const char* end = fmt::format_to(name, "ringlet-wake-{:016x}", address);
  return SocketAddress(std::string_view(name, end - name));
}

// Room for the control message that carries one descriptor.
struct DescriptorMessage {
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  char byte = 0;
  iovec data{&byte, 1};
  msghdr header{};

  DescriptorMessage() {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof control;
  }
};

void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

void start_listening(const Descriptor& socket, const SocketAddress& address,
                     const std::string& where) {
  if (bind(socket.get(), &address.any, address.size) < 0 || listen(socket.get(), SOMAXCONN) < 0) {
    const int reason = errno;
    fail_system("listen on " + where, reason);
  }
}

[[noreturn]] void fail_unreachable(int error_number) {
  if (is_shortage(error_number)) fail_system("connect a socket", error_number);
  if (error_number == ECONNREFUSED) throw Gone(system_reason(error_number));
  throw Interrupted(system_reason(error_number));
}

}  // namespace

bool is_shortage(int error_number) {
  return error_number == EMFILE || error_number == ENFILE || error_number == ENOMEM ||
         error_number == ENOBUFS;
}

Descriptor listen_tcp(const std::vector<Address>& addresses, std::uint16_t port) {
  const bool everywhere = addresses.size() != 1;
  SocketAddress address(everywhere ? Address{} : addresses[0], port);
  int result = socket(address.any.sa_family, stream_type, 0);
  if (result < 0 && errno == EAFNOSUPPORT && everywhere) {  // a kernel without IPv6
    address.ipv4 = {AF_INET, htons(port), {INADDR_ANY}, {}};
    address.size = sizeof address.ipv4;
    result = socket(AF_INET, stream_type, 0);
  }
  Descriptor listener = Descriptor::checked(result, "create a socket");
  if (address.any.sa_family == AF_INET6) set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (port != 0) set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(listener, IPPROTO_TCP, TCP_NODELAY, 1);  // accepted sockets inherit it
  start_listening(listener, address,
                  everywhere ? fmt::format("port {}", port) : with_port(addresses[0], port));
  return listener;
}

Descriptor listen_local(const std::string& name) {
  Descriptor listener = Descriptor::checked(socket(AF_UNIX, stream_type, 0), "create a socket");
  start_listening(listener, SocketAddress(name), "a Unix socket");
  return listener;
}

std::uint16_t port_of(const Descriptor& socket) {
  SocketAddress address;
  if (getsockname(socket.get(), &address.any, &address.size) < 0) fail_system("name a socket");
  return ntohs(address.any.sa_family == AF_INET ? address.ipv4.sin_port : address.ipv6.sin6_port);
}

Path path_of(const Descriptor& socket) {
  SocketAddress own;
  SocketAddress other;
  if (getsockname(socket.get(), &own.any, &own.size) < 0) fail_system("name a socket");
  if (getpeername(socket.get(), &other.any, &other.size) < 0) fail_unreachable(errno);
  return {Address::of(&own.any).value_or(Address()), Address::of(&other.any).value_or(Address())};
}

bool listens_locally(const std::string& name) {
  const SocketAddress target(name);
  const Descriptor stream = Descriptor::checked(socket(AF_UNIX, stream_type, 0), "create a socket");
  if (connect(stream.get(), &target.any, target.size) == 0 || errno == EAGAIN) return true;
  if (is_shortage(errno)) fail_system("connect a socket");
  return false;
}

Task<Descriptor> connect_tcp(Reactor& reactor, Address address, std::uint16_t port,
                             Deadline deadline, std::optional<Address> from) {
  const SocketAddress target(address, port);
  const int result = socket(target.any.sa_family, stream_type, 0);
  if (result < 0 && errno == EAFNOSUPPORT) fail_unreachable(errno);
  Descriptor stream = Descriptor::checked(result, "create a socket");
  set_option(stream, IPPROTO_TCP, TCP_NODELAY, 1);
  // Lets a root bind a port that this socket happened to draw.
  set_option(stream, SOL_SOCKET, SO_REUSEADDR, 1);
  if (from) {
    const SocketAddress source(*from, 0);
    if (bind(stream.get(), &source.any, source.size) < 0) fail_unreachable(errno);
  }
  if (connect(stream.get(), &target.any, target.size) < 0 && errno != EINPROGRESS) {
    fail_unreachable(errno);
  }
  const bool answered = co_await reactor.ready(stream.get(), POLLOUT, deadline);
  const int error = answered ? pending_error(stream) : ETIMEDOUT;
  if (error != 0) fail_unreachable(error);
  co_return stream;
}

Task<Descriptor> connect_local(Reactor& reactor, std::string name, Deadline deadline) {
  const SocketAddress target(name);
  Descriptor stream = Descriptor::checked(socket(AF_UNIX, stream_type, 0), "create a socket");
  while (connect(stream.get(), &target.any, target.size) < 0) {
    if (errno != EAGAIN) fail_unreachable(errno);
    if (Clock::now() >= deadline) fail_unreachable(ETIMEDOUT);
    co_await reactor.sleep(after(0.005));  // its backlog is full, and poll cannot wait for room
  }
  co_return stream;
}

Task<Descriptor> accept_next(Reactor& reactor, const Descriptor& listener) {
  while (true) {
    co_await reactor.ready(listener.get(), POLLIN, never);
    const int result = accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (result >= 0) co_return Descriptor(result);
    // Any other error belongs to the one connection.
    if (is_shortage(errno)) fail_system("accept a connection");
  }
}

Descriptor datagram_socket(std::optional<std::uint64_t> address) {
  Descriptor made = Descriptor::checked(
      socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "create a socket");
  if (!address) return made;
  const SocketAddress name = datagram_address(*address);
  if (bind(made.get(), &name.any, name.size) < 0) fail_system("name a socket");
  return made;
}

bool send_datagram(const Descriptor& socket, std::uint64_t address) {
  const SocketAddress name = datagram_address(address);
  if (sendto(socket.get(), "", 1, MSG_NOSIGNAL, &name.any, name.size) >= 0) return true;
  if (errno == EAGAIN) return false;
  if (is_shortage(errno)) fail_system("wake a peer");
  return true;
}

Transfer send_descriptor(const Descriptor& socket, const Descriptor& file) {
  DescriptorMessage message;
  cmsghdr* control = CMSG_FIRSTHDR(&message.header);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(sizeof(int));
  const int number = file.get();
  std::memcpy(CMSG_DATA(control), &number, sizeof number);
  if (sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) == 1) return Transfer::done;
  if (errno == EPIPE || errno == ECONNRESET) return Transfer::closed;
  // All of a user's descriptors in flight count against the open-file limit, until they land.
  if (errno == EAGAIN || errno == ETOOMANYREFS) return Transfer::later;
  fail_system("write to a Unix socket");
}

Transfer receive_descriptor(const Descriptor& socket, Descriptor& file) {
  DescriptorMessage message;
  const ssize_t count = recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC);
  if (count < 0 && errno == EAGAIN) return Transfer::later;
  if (count < 0 && is_shortage(errno)) fail_system("read from a Unix socket");
  if (count <= 0) return Transfer::closed;
  if ((message.header.msg_flags & MSG_CTRUNC) != 0) fail_system("receive a descriptor", EMFILE);
  const cmsghdr* control = CMSG_FIRSTHDR(&message.header);
  if (control != nullptr && control->cmsg_type == SCM_RIGHTS) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(control), sizeof number);
    file = Descriptor(number);
  }
  return Transfer::done;
}

}  // namespace ringlet::core
