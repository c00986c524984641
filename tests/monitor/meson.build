suites += {
  'monitor': {
    'sources': files('counters_test.cpp', 'diagnosis_test.cpp', 'history_test.cpp'),
    'dependencies': [job_dep, control_dep],
  },
}
