suites += {
  'api': {
    'sources': files(
      '../transports/journal.cpp',
      'arguments_test.cpp',
      'blame_test.cpp',
      'completion_test.cpp',
      'faults_test.cpp',
      'guest_test.cpp',
      'matching_test.cpp',
      'messages_test.cpp',
      'numbers_test.cpp',
      'property_test.cpp',
      'reducer_test.cpp',
      'regroup_test.cpp',
      'repeats_test.cpp',
      'requests_test.cpp',
      'rows_setup_test.cpp',
      'rows_test.cpp',
      'setup_test.cpp',
      'sharing_test.cpp',
    ),
    'dependencies': [job_dep, ddp_dep, net_dep],
  },
  'chaos': {'sources': files('chaos_test.cpp'), 'dependencies': job_dep},
}

# Sanitizers change how memory is allocated and counted.
if get_option('b_sanitize') == 'none'
  suites += {'footprint': {'sources': files('footprint_test.cpp'), 'dependencies': job_dep}}
  suites += {'shortage': {'sources': files('shortage_test.cpp', 'saboteur.cpp'), 'dependencies': [job_dep, dl_dep]}}
endif
