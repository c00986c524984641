base_lib = static_library(
  'ringlet_base',
  'descriptor.cpp',
  'error.cpp',
  'fork.cpp',
  'log.cpp',
  'mapping.cpp',
  'module.cpp',
  'running_time.cpp',
  'settings.cpp',
  'signature.cpp',
  'text.cpp',
  'thread.cpp',
  include_directories: private_includes,
  dependencies: [fmt_dep, threads_dep, dl_dep],
  kwargs: layer,
)
base_dep = declare_dependency(
  link_with: base_lib,
  include_directories: private_includes,
  dependencies: [fmt_dep, threads_dep, dl_dep],
)
