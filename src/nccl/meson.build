# In a folder of its own, so that it never shadows NVIDIA's by accident.
nccl_dir = get_option('libdir') / 'ringlet' / 'nccl'
nccl_exports = meson.current_source_dir() / 'exports.map'

nccl_lib = shared_library(
  'nccl',
  'absent.cpp',
  'calls.cpp',
  'comm.cpp',
  'cuda.cpp',
  'elements.cpp',
  'errors.cpp',
  'group.cpp',
  'lifetime.cpp',
  'memory.cpp',
  'set_up.cpp',
  'settings.cpp',
  dependencies: [ringlet_dep, dl_dep, fmt_dep, threads_dep],
  # Never unloaded: a set-up in the background, or Ringlet's log, may still call into it.
  link_args: ['-Wl,--version-script=' + nccl_exports, '-Wl,-z,nodelete'],
  link_depends: nccl_exports,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: cpp20,
  soversion: 2,
  install: true,
  install_dir: nccl_dir,
  install_rpath: '$ORIGIN/../..',
)

nccl_redirect_lib = shared_module(
  'ringlet-redirect',
  'redirect.c',
  dependencies: dl_dep,
  # The loader runs it before a sanitizer could start.
  override_options: ['b_sanitize=none'],
  install: true,
  install_dir: nccl_dir,
)
