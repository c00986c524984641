// Joins each rank to those 1, 2, 4, ... places on. That is O(log n) sockets a rank, and it stays
// connected when a rank dies. Notices flood it, and a close without a goodbye shows a death.
#pragma once

#include <mutex>
#include <optional>

#include "control/notice.hpp"
#include "net/connection.hpp"

namespace ringlet::core {

class Mesh {
 public:
  Mesh();
  // Says goodbye, as the process's exit does.
  ~Mesh();

  // From any thread, at most once for each kind. Neighbours that join later get it too.
  void spread(const Notice& notice);

  // Gives each of the neighbour's notices to `heard`. Ends with why the connection was lost, or
  // with nothing after a goodbye.
  Task<std::optional<std::string>> listen(Connection connection, int ranks,
                                          std::function<void(const Notice&)> heard);

 private:
  std::mutex mutex_;
  std::list<Connection> neighbours_;
  std::vector<std::string> spread_;
};

}  // namespace ringlet::core
