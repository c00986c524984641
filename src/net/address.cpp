#include "net/address.hpp"

#include <arpa/inet.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <memory>

#include "base/error.hpp"
#include "base/text.hpp"

namespace ringlet::core {
namespace {

constexpr std::array<std::uint8_t, 12> ipv4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

std::string without_brackets(std::string_view host) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  return std::string(bracketed ? host.substr(1, host.size() - 2) : host);
}

// Unlike text with a space in it, say, or a mistyped address.
bool could_be_a_name(std::string_view host) {
  const auto fits = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  return std::ranges::all_of(host, fits) &&
         host.find_first_not_of("0123456789.") != std::string_view::npos;
}

}  // namespace

std::optional<Address> Address::of(const sockaddr* source, Family wanted) {
  Address address;
  if (source != nullptr && source->sa_family == AF_INET && wanted != Family::ipv6) {
    std::copy(ipv4_prefix.begin(), ipv4_prefix.end(), address.bytes.begin());
    std::memcpy(&address.bytes[12], &reinterpret_cast<const sockaddr_in*>(source)->sin_addr, 4);
    return address;
  }
  if (source != nullptr && source->sa_family == AF_INET6 && wanted != Family::ipv4) {
    std::memcpy(address.bytes.data(), &reinterpret_cast<const sockaddr_in6*>(source)->sin6_addr,
                16);
    return address;
  }
  return std::nullopt;
}

Address Address::loopback(Family family) {
  Address address;
  inet_pton(AF_INET6, family == Family::ipv6 ? "::1" : "::ffff:127.0.0.1", address.bytes.data());
  return address;
}

Family Address::family() const {
  return std::equal(ipv4_prefix.begin(), ipv4_prefix.end(), bytes.begin()) ? Family::ipv4
                                                                           : Family::ipv6;
}

bool Address::is_loopback() const {
  return family() == Family::ipv4 ? bytes[12] == 127 : *this == loopback(Family::ipv6);
}

std::string Address::text() const {
  char text[INET6_ADDRSTRLEN] = {};
  const bool ipv4 = family() == Family::ipv4;
  inet_ntop(ipv4 ? AF_INET : AF_INET6, &bytes[ipv4 ? 12 : 0], text, sizeof text);
  return text;
}

std::string with_port(const Address& address, std::uint16_t port) {
  return address.family() == Family::ipv4 ? fmt::format("{}:{}", address.text(), port)
                                          : fmt::format("[{}]:{}", address.text(), port);
}

std::uint16_t parse_port(std::string_view text, std::string_view source) {
  const std::int64_t port = parse_integer(text).value_or(0);
  if (port < 1 || port > 65535) {
    refuse("the port in {} is {}, but must be a number from 1 to 65535", source, quote(text));
  }
  return static_cast<std::uint16_t>(port);
}

HostAndPort parse_host_and_port(std::string_view text, std::string_view source) {
  std::string_view rest = trim(text);
  if (rest.starts_with("tcp://")) rest.remove_prefix(6);
  if (rest.ends_with('/')) rest.remove_suffix(1);
  const std::size_t colon = rest.rfind(':');
  if (colon == std::string_view::npos || rest.ends_with(']')) {
    refuse("{} is {}, which has no port; write host:port", source, quote(text));
  }
  const std::string_view host = trim(rest.substr(0, colon));
  if (host.empty()) refuse("{} is {}, which has no host; write host:port", source, quote(text));
  if (host.find(':') != std::string_view::npos && !host.starts_with('[')) {
    refuse("{} is {}; write host:port, or [address]:port for IPv6", source, quote(text));
  }
  return {without_brackets(host), parse_port(rest.substr(colon + 1), source)};
}

std::vector<Address> resolve(const std::string& host, Family family) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(without_brackets(host).c_str(), nullptr, &hints, &found)) {
    const bool may_appear =
        (error == EAI_NONAME || error == EAI_AGAIN || error == EAI_NODATA || error == EAI_FAIL) &&
        could_be_a_name(host);
    fail(may_appear ? RINGLET_ERROR_PEER : RINGLET_ERROR_INVALID_ARGUMENT,
         "cannot resolve the host {}: {}", quote(host), gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  std::vector<Address> addresses;
  for (; found != nullptr; found = found->ai_next) {
    const std::optional<Address> address = Address::of(found->ai_addr, family);
    if (address && std::count(addresses.begin(), addresses.end(), *address) == 0) {
      addresses.push_back(*address);
    }
  }
  if (addresses.empty()) {
    refuse("the host {} has no address of the family in RINGLET_SOCKET_FAMILY", quote(host));
  }
  return addresses;
}

bool names_loopback(const std::string& host) {
  const std::string name = normalize(without_brackets(host));
  std::uint8_t ipv4[4];
  return name == "localhost" || name == "::1" ||
         (inet_pton(AF_INET, name.c_str(), ipv4) == 1 && ipv4[0] == 127);
}

std::string host_name() {
  char name[256] = {};
  gethostname(name, sizeof name - 1);
  return name;
}

}  // namespace ringlet::core
