# Linked into the tests, where dlopen finds it by its name in preference to a real driver's.
mock_nvml = shared_library(
  'nvidia-ml',
  'mock_nvml.cpp',
  soversion: '1',
  include_directories: include_directories('..'),
  override_options: cpp20,
)

suites += {
  'topology': {
    'sources': files(
      'gpu_layout_test.cpp',
      'limits_test.cpp',
      'machine_test.cpp',
      'nccl_file_test.cpp',
      'nic_choice_test.cpp',
      'nvml_test.cpp',
      'placement_test.cpp',
    ),
    'dependencies': [topology_dep, declare_dependency(link_with: mock_nvml)],
  },
}
