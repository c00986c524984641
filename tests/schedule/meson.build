# Apart from the tests, since the proofs need it to be fully optimised.
checker_lib = static_library(
  'test_checker',
  'checker.cpp',
  'symbolic_memory.cpp',
  include_directories: include_directories('..'),
  dependencies: schedule_dep,
  override_options: cpp20,
)
suites += {
  'schedule': {
    'sources': files('checker_test.cpp', 'hierarchical_test.cpp', 'limits_test.cpp', 'planner_test.cpp'),
    'dependencies': declare_dependency(link_with: checker_lib, dependencies: schedule_dep),
  },
}
