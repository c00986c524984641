suites += {
  'control': {
    'sources': files('inquiry_test.cpp', 'launcher_test.cpp', 'relay_test.cpp', 'rendezvous_test.cpp'),
    'dependencies': [control_dep, schedule_dep],
  },
}
