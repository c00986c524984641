// Stream sockets that never block and never raise SIGPIPE: TCP, and Unix sockets with abstract
// names, which leave no file behind and can carry descriptors.
#pragma once

#include <span>
#include <string>

#include "net/address.hpp"
#include "net/reactor.hpp"
#include "net/tcp_state.hpp"

namespace ringlet::core {

// The other host has answered that whoever was dialed is not there.
struct Gone : Error {
  explicit Gone(const std::string& reason) : Error(RINGLET_ERROR_PEER, reason) {}
};

// A connection broke, or none could be made. Another may work.
struct Interrupted : Error {
  explicit Interrupted(const std::string& reason) : Error(RINGLET_ERROR_PEER, reason) {}
};

// Listens on the one address if there is just one, and otherwise on all that the host has.
// Port 0 takes a free one.
Descriptor listen_tcp(const std::vector<Address>& addresses, std::uint16_t port);
Descriptor listen_local(const std::string& name);
std::uint16_t port_of(const Descriptor& socket);
// Of a connected socket.
Path path_of(const Descriptor& socket);
// Whether something listens on that name in this network namespace. It connects and hangs up.
bool listens_locally(const std::string& name);

// Whether a system call failed for want of this host's memory or descriptors.
bool is_shortage(int error_number);

// These two throw Gone or Interrupted, with the bare reason, if the other end cannot be reached.
Task<Descriptor> connect_tcp(Reactor& reactor, Address address, std::uint16_t port,
                             Deadline deadline, std::optional<Address> from = std::nullopt);
Task<Descriptor> connect_local(Reactor& reactor, std::string name, Deadline deadline);
Task<Descriptor> accept_next(Reactor& reactor, const Descriptor& listener);

// A Unix datagram socket, named by `address` if that is given. Its datagrams carry nothing.
Descriptor datagram_socket(std::optional<std::uint64_t> address = std::nullopt);
// Allocates nothing. Gives false if there is no room for now, and true if nobody has the address.
bool send_datagram(const Descriptor& socket, std::uint64_t address);

enum class Transfer { done, later, closed };

// A descriptor, with one byte, on a Unix socket.
Transfer send_descriptor(const Descriptor& socket, const Descriptor& file);
// `file` stays empty if the byte came without one.
Transfer receive_descriptor(const Descriptor& socket, Descriptor& file);

}  // namespace ringlet::core
