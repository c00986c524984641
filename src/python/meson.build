# The whole wheel: pyproject.toml installs only this tag. ringlet/_files.py reads the same layout,
# and scripts/stage-package makes it without a wheel.
#
#   ringlet/                the Python sources
#     _native.*.so          the array API's compiled half, from arrays/
#     backend/              the c10d backend's sources, compiled on first use
#     backend/variables/    the reading of NCCL's variables, which it shares with libnccl.so.2
#     bin/ringlet           the command
#     compiled/             that backend for some releases of PyTorch, if scripts/build-wheel made it
#     include/ringlet/      the public headers
#     lib/libringlet*.so.0  the library, and the reducer
#     lib/ringlet/          the modules that it loads
#     lib/ringlet/nccl/     libnccl.so.2, and what `ringlet run --replace` loads it with
if not is_variable('ringlet_cli')
  error('The Python package holds the ringlet command: configure with -Dcli=enabled')
endif

python = import('python').find_installation(pure: false)
package_dir = python.get_install_dir() / 'ringlet'
wheel_tag = 'python-runtime'

install_subdir(
  'ringlet',
  exclude_files: '_version.py.in',
  exclude_directories: ['__pycache__', 'torch/__pycache__'],
  install_dir: python.get_install_dir(),
  install_tag: wheel_tag,
)
configure_file(
  input: 'ringlet/_version.py.in',
  output: '_version.py',
  configuration: {'VERSION': meson.project_version()},
  install_dir: package_dir,
  install_tag: wheel_tag,
)
install_subdir('backend', install_dir: package_dir, install_tag: wheel_tag)
install_subdir('../nccl/variables', install_dir: package_dir / 'backend', install_tag: wheel_tag)
install_subdir('../../include/ringlet', install_dir: package_dir / 'include', install_tag: wheel_tag)

subdir('arrays')

patchelf = find_program('patchelf', dirs: fs.parent(python.full_path()))
relocate = [python, files('relocate.py'), patchelf, '@INPUT@', '@OUTPUT@']
# With a RUNPATH the loader would ignore the interpreter's RPATH, and take the system's libstdc++ in
# place of Conda's. A PyTorch that is imported later may need the newer one.
custom_target(
  'wheel_native',
  input: native_module,
  output: '@PLAINNAME@',
  command: [relocate, '$ORIGIN/lib', '--force-rpath'],
  install: true,
  install_dir: package_dir,
  install_tag: wheel_tag,
)
# A wheel holds no symbolic links, so the library's file is named for its SONAME.
foreach library : [ringlet_lib, ddp_lib]
  custom_target(
    'wheel_library_' + library.name(),
    input: library,
    output: 'lib@0@.so.0'.format(library.name()),
    command: [relocate, '$ORIGIN'],
    install: true,
    install_dir: package_dir / 'lib',
    install_tag: wheel_tag,
  )
endforeach
foreach module : module_libs
  custom_target(
    'wheel_' + module.name(),
    input: module,
    output: '@PLAINNAME@',
    command: [relocate, '$ORIGIN/..'],
    install: true,
    install_dir: package_dir / 'lib' / 'ringlet',
    install_tag: wheel_tag,
  )
endforeach
foreach library, file : {'nccl': 'libnccl.so.2', 'redirect': 'libringlet-redirect.so'}
  custom_target(
    'wheel_' + library,
    input: library == 'nccl' ? nccl_lib : nccl_redirect_lib,
    output: file,
    command: [relocate, '$ORIGIN/../..'],
    install: true,
    install_dir: package_dir / 'lib' / 'ringlet' / 'nccl',
    install_tag: wheel_tag,
  )
endforeach
custom_target(
  'wheel_command',
  input: ringlet_cli,
  output: 'ringlet',
  command: [relocate, '$ORIGIN/../lib'],
  install: true,
  install_dir: package_dir / 'bin',
  install_tag: wheel_tag,
)
