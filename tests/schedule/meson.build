suites += {
  'schedule': {
    'sources': files(
      'checker.cpp',
      'checker_test.cpp',
      'hierarchical_test.cpp',
      'limits_test.cpp',
      'planner_test.cpp',
      'symbolic_memory.cpp',
    ),
    'dependencies': schedule_dep,
  },
}
