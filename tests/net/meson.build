suites += {
  'net': {'sources': files('address_test.cpp', 'connection_test.cpp', 'send_queue_test.cpp'), 'dependencies': net_dep},
}
