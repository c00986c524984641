#include "net/tcp_state.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <climits>

namespace ringlet::core {
namespace {

void keep_alive(const Descriptor& socket, double seconds, int user_timeout) {
  const int interval = static_cast<int>(std::clamp(seconds / 8, 1.0, 60.0));
  const auto set = [&](int level, int name, int value) {
    setsockopt(socket.get(), level, name, &value, sizeof value);
  };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, interval);
  set(IPPROTO_TCP, TCP_KEEPINTVL, interval);
  set(IPPROTO_TCP, TCP_KEEPCNT, 2);
  // Unless it is 0 it replaces the count of probes, and also covers data in flight.
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, user_timeout);
}

}  // namespace

SocketState inspect(const Descriptor& socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
  // Probes also stand for data that could not leave this host. Answers to them are rate-limited, so
  // one more may be missing.
  return {info.tcpi_state == TCP_CLOSE, info.tcpi_retransmits >= 2 || info.tcpi_probes >= 3,
          std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) / 1000.0};
}

std::uint64_t unacknowledged_bytes(const Descriptor& socket) {
  int count = 0;
  return ioctl(socket.get(), SIOCOUTQ, &count) < 0 ? INT_MAX : count;
}

int pending_error(const Descriptor& socket) {
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

void fail_after_silence(const Descriptor& socket, double seconds) {
  keep_alive(socket, seconds, static_cast<int>(std::clamp(seconds, 1.0, 2e6) * 1000));
}

void probe_when_idle(const Descriptor& socket, double seconds) { keep_alive(socket, seconds, 0); }

void reset_on_close(const Descriptor& socket) {
  const linger at_once{1, 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

}  // namespace ringlet::core
