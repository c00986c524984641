suites += {
  'schedule': {
    'sources': files('checker_test.cpp', 'hierarchical_test.cpp', 'limits_test.cpp', 'planner_test.cpp'),
    'dependencies': schedule_dep,
  },
}
