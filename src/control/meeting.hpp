// Where a communicator's ranks first meet, as an id or the environment tells it.
#pragma once

#include "net/address.hpp"
#include "net/secret.hpp"
#include "ringlet/ringlet.h"

namespace ringlet::core {

struct Meeting {
  Endpoint root;
  Secret secret;
  // Whether the root may not be listening yet. An id is only made once it is.
  bool root_may_be_late = false;
  std::string local_name;       // of a Unix socket, where the root listens instead
  bool root_is_rank_0 = false;  // as far as is known
  bool root_is_here = false;    // on this host, where a refused call shows that it is gone
  bool encrypted = false;
  bool ignores_secret = false;  // this rank's RINGLET_SECRET, which the id was made without
  // The root's name, if it was given one. It may resolve only later, or later to something else.
  std::string root_name;
  Family family = Family::any;

  // Throws RINGLET_ERROR_PEER if the name does not resolve yet.
  void resolve_root();

  std::string place() const;
};

// The id keeps the first few addresses, and loopback.
// Where it is made with both RINGLET_ENCRYPT and RINGLET_SECRET, it is of no use without the
// latter.
ringlet_id_t make_id(const Meeting& meeting, const Settings& settings = {});
void check_id(const ringlet_id_t& id);
Meeting read_id(const ringlet_id_t& id, const Settings& settings = {});

// `source` is how the caller's user knows the number, such as "WORLD_SIZE".
void check_size(std::int64_t size, const char* source);
void check_rank(std::int64_t rank, int size, const char* source);

}  // namespace ringlet::core
