suites += {
  'elastic': {
    'sources': files('agreement_test.cpp', 'reproducible_sum_test.cpp'),
    'dependencies': job_dep,
  },
}
