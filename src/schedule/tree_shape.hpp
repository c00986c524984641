// Two binary trees over the places 0 to n - 1, which stand for ranks or hosts. The leaves of one
// tree are the inner nodes of the other.
#pragma once

#include <optional>
#include <vector>

namespace ringlet::core {

struct TreeNode {
  struct Child {
    int place;
    bool is_leaf;
  };

  std::optional<int> parent;
  std::vector<Child> children;
  int depth = 0;
};

// `tree` is 0 or 1.
TreeNode tree_node(int places, int place, int tree);

}  // namespace ringlet::core
