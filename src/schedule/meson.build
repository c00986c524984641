schedule_lib = static_library(
  'ringlet_schedule',
  'algorithm.cpp',
  'cost.cpp',
  'direct.cpp',
  'double_tree.cpp',
  'hierarchical.cpp',
  'narrow.cpp',
  'one_shot.cpp',
  'planner.cpp',
  'recursive.cpp',
  'ring.cpp',
  'rooted.cpp',
  'schedule.cpp',
  'tree_shape.cpp',
  dependencies: [base_dep],
  kwargs: layer,
)
schedule_dep = declare_dependency(
  link_with: schedule_lib,
  dependencies: [base_dep],
)
