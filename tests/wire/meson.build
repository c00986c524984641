suites += {
  'wire': {
    'sources': files('calls_test.cpp', 'feedback_test.cpp'),
    'dependencies': [job_dep, ddp_dep],
  },
}
