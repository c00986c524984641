if 'verbs' not in modules
  subdir_done()
endif

suites += {
  'verbs_fabric': {
    'sources': files('fabric_test.cpp', 'mock_verbs.cpp'),
    'dependencies': [net_dep, verbs_dep, declare_dependency(link_with: modules['verbs'])],
  },
}

# The rest need an RDMA device, so ../on_soft_roce.sh runs them, and `meson test` does not.
custom_target(
  input: module_lib_named['verbs'],
  output: 'libringlet-verbs.so',
  command: link_beside,
  build_by_default: true,
)

programs = {
  'links': [files('links_test.cpp'), conformance_dep],
  'calls': [files('failover_test.cpp', 'selection_test.cpp'), module_calls_dep],
}
if have_cuda
  programs += {
    'gpu_direct': [
      files('../../gpu/gpu.cpp', '../journal.cpp', 'gpu_direct_test.cpp'),
      [job_dep, verbs_dep, cuda_headers_dep, declare_dependency(link_with: stand_in_lib)],
    ],
  }
endif
foreach name, parts : programs
  executable(
    name + '_test',
    parts[0],
    dependencies: [test_dep, parts[1]],
    export_dynamic: name == 'gpu_direct',
    override_options: test_options,
  )
endforeach
