ddp_exports = meson.current_source_dir() / 'exports.map'
ddp_lib = shared_library(
  'ringlet-ddp',
  'buckets.cpp',
  'feedback.cpp',
  'reducer.cpp',
  dependencies: ringlet_dep,
  link_args: '-Wl,--version-script=' + ddp_exports,
  link_depends: ddp_exports,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: cpp20,
  version: meson.project_version(),
  soversion: 0,
  install: true,
  install_rpath: '$ORIGIN',
)
ddp_dep = declare_dependency(link_with: ddp_lib, dependencies: ringlet_dep)
meson.override_dependency('ringlet-ddp', ddp_dep)
import('pkgconfig').generate(
  ddp_lib,
  description: 'Gradient averaging on Ringlet',
  requires: ringlet_lib,
)
