// Stands in for libibverbs in the program that links it, for what Soft-RoCE lacks: InfiniBand, its
// partitions and virtual functions, and failures at will. It moves no data.
#pragma once

#include <infiniband/verbs.h>

#include <deque>
#include <string>
#include <vector>

namespace ringlet::test {

struct MockDevice {
  std::string name;
  bool is_roce = false;
  bool is_up = true;
  bool needs_grh = false;
  std::vector<std::uint16_t> partitions{0xffff};
};

struct MockVerbs {
  std::vector<MockDevice> devices;
  std::deque<ibv_event_type> events;
  std::deque<ibv_wc> completions;

  // What was asked of it.
  std::vector<ibv_qp_attr> modifications;
  std::vector<unsigned> access_flags;
  std::vector<std::uint64_t> receives;                         // their ids
  std::vector<std::pair<std::uint32_t, std::uint64_t>> sends;  // queue pair and id
};

inline MockVerbs mock_verbs;

}  // namespace ringlet::test
