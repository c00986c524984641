if not have_cuda
  subdir_done()
endif

# Kernels view memory through several types. See fiber.hpp for ThreadSanitizer.
stand_in_args = meson.get_compiler('cpp').get_supported_arguments(
  '-fno-strict-aliasing',
  '-Wno-class-memaccess',
)
if 'thread' in get_option('b_sanitize')
  untraced = 'tsan-instrument-func-entry-exit=0'
  if meson.get_compiler('cpp').get_id() == 'clang'
    stand_in_args += ['-mllvm', '-' + untraced]
  else
    stand_in_args += ['--param=' + untraced]
  endif
endif

stand_in_lib = shared_library(
  'cuda',
  'access.cpp',
  'block.cpp',
  'contexts.cpp',
  'copies.cpp',
  'counts.cpp',
  'devices.cpp',
  'fiber.cpp',
  'gpu_direct.cpp',
  'graphs.cpp',
  'ipc.cpp',
  'kernels.cpp',
  'mapping.cpp',
  'memory.cpp',
  'modules.cpp',
  'probes.cpp',
  'regions.cpp',
  'settings.cpp',
  'streams.cpp',
  'watch.cpp',
  'weak_memory.cpp',
  'work.cpp',
  soversion: '1',
  cpp_args: stand_in_args,
  # Its threads never end.
  link_args: '-Wl,-z,nodelete',
  include_directories: [private_includes, include_directories('..')],
  dependencies: [cuda_headers_dep, threads_dep],
  gnu_symbol_visibility: 'inlineshidden',
  override_options: cpp20 + ['optimization=1'],
)
stand_in_dir = meson.current_build_dir()

suites += {
  'stand_in': {
    'sources': files(
      'bench.cpp',
      'blocks_test.cpp',
      'graphs_test.cpp',
      'memory_test.cpp',
      'streams_test.cpp',
    ),
    'dependencies': declare_dependency(link_with: stand_in_lib, dependencies: cuda_headers_dep),
  },
}
