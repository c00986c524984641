#include "control/meeting.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "base/text.hpp"
#include "control/roster.hpp"

namespace ringlet::core {
namespace {

struct Id {
  static constexpr std::array<char, 4> expected_magic{'r', 'n', 'g', '1'};

  std::array<char, 4> magic = expected_magic;
  std::uint16_t port = 0;
  std::uint8_t address_count = 0;
  std::uint8_t needs_secret = 0;
  std::uint64_t host = 0;
  Secret secret;
  std::array<Address, 5> addresses{};
};

}  // namespace

ringlet_id_t make_id(const Meeting& meeting, const Settings& settings) {
  Id id;
  const std::vector<Address>& addresses = meeting.root.addresses;
  id.port = meeting.root.port;
  id.address_count = std::min(addresses.size(), id.addresses.size());
  std::copy_n(addresses.begin(), id.address_count, id.addresses.begin());
  if (addresses.back().is_loopback()) id.addresses[id.address_count - 1] = addresses.back();
  id.host = host_identity();
  id.secret = meeting.secret;
  id.needs_secret = settings.encrypt && !settings.secret.empty() ? 1 : 0;
  return std::bit_cast<ringlet_id_t>(id);
}

void check_id(const ringlet_id_t& bytes) {
  const auto id = std::bit_cast<Id>(bytes);
  if (id.magic != Id::expected_magic || id.address_count > id.addresses.size()) {
    refuse("id was not made by ringlet_id_create, or was damaged: all {} bytes must be copied",
           RINGLET_ID_BYTES);
  }
}

Meeting read_id(const ringlet_id_t& bytes, const Settings& settings) {
  check_id(bytes);
  const auto id = std::bit_cast<Id>(bytes);
  const Endpoint root{{id.addresses.begin(), id.addresses.begin() + id.address_count}, id.port};
  Meeting meeting{as_seen(root, id.host == host_identity()), id.secret};
  meeting.root_is_here = id.host == host_identity();
  meeting.encrypted = settings.encrypt;
  if (id.needs_secret != 0 && settings.secret.empty())
    refuse("the id was made with RINGLET_ENCRYPT and RINGLET_SECRET, but this rank has no secret");
  if (id.needs_secret != 0) meeting.secret = id.secret.derive(settings.secret);
  meeting.ignores_secret = id.needs_secret == 0 && settings.encrypt && !settings.secret.empty();
  return meeting;
}

void Meeting::resolve_root() {
  root.addresses = resolve(root_name, family);
  // "localhost" resolves to ::1 even where IPv6 is switched off.
  std::stable_partition(root.addresses.begin(), root.addresses.end(),
                        [](const Address& address) { return address.family() == Family::ipv4; });
}

std::string Meeting::place() const {
  if (!local_name.empty()) return "a Unix socket";
  return root.addresses.empty() ? fmt::format("{}:{}", root_name, root.port)
                                : with_port(root.addresses[0], root.port);
}

void check_size(std::int64_t size, const char* source) {
  if (size < 1 || size > RINGLET_MAX_RANKS) {
    refuse("{} is {}, but must be from 1 to {}", source, size, RINGLET_MAX_RANKS);
  }
}

void check_rank(std::int64_t rank, int size, const char* source) {
  if (rank < 0 || rank >= size)
    refuse("{} is {}, but must be from 0 to {}", source, rank, size - 1);
}

}  // namespace ringlet::core
