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

  std::string place() const;
};

// The id keeps the first few addresses, and loopback.
ringlet_id_t make_id(const Meeting& meeting);
void check_id(const ringlet_id_t& id);
Meeting read_id(const ringlet_id_t& id);

// `source` is how the caller's user knows the number, such as "WORLD_SIZE".
void check_size(std::int64_t size, const char* source);
void check_rank(std::int64_t rank, int size, const char* source);

}  // namespace ringlet::core
