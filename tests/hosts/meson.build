# The Python tests in this folder start it.
executable('traffic', 'traffic.cpp', dependencies: ringlet_dep, override_options: test_options)
