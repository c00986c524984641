nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
have_cuda = false
if nvcc.found()
  # Meson would take the year of nvcc's copyright for its version.
  nvcc_banner = run_command(nvcc, '--version', check: true).stdout()
  nvcc_release = nvcc_banner.split('release ')[-1].split(',')[0]
  have_cuda = nvcc_release.version_compare('>=12.0')
  assert(have_cuda or not get_option('cuda').enabled(), '-Dcuda=enabled needs nvcc 12 or newer')
endif
summary('CUDA', have_cuda ? 'yes' : 'no (it needs nvcc 12 or newer); calls on GPU memory will not work')
if not have_cuda
  subdir_done()
endif

# The toolkit's headers lie beside nvcc, wherever a link to it may stand.
nvcc_path = run_command('readlink', '-f', nvcc.full_path(), check: true).stdout().strip()
cuda_headers = fs.parent(fs.parent(nvcc_path)) / 'include'
cuda_headers_dep = declare_dependency(
  compile_args: cuda_headers == '/usr/include' ? [] : ['-isystem', cuda_headers],
)

# Machine code for each chip that nvcc knows, and the newest one's PTX for later chips.
known_chips = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
chips = []
newest = ''
foreach chip : get_option('gpu_architectures')
  if 'sm_' + chip in known_chips
    chips += ['-gencode', 'arch=compute_@0@,code=sm_@0@'.format(chip)]
    newest = chip
  endif
endforeach
assert(newest != '', 'nvcc knows none of gpu_architectures')

source_root = meson.project_source_root()
nvcc_command = [
  nvcc,
  '-std=c++20',
  '-O3',
  '--expt-relaxed-constexpr',
  '--fmad=false',
  '-I' + source_root,
  '-I' + source_root / 'src',
  '-I' + source_root / 'include',
]
# At the default level, 5, the 16-bit sum kernels spill on sm_120.
if 'sm_120' in known_chips
  nvcc_command += ['-Xptxas', '--register-usage-level=3']
endif
kernels_fatbin = custom_target(
  input: 'kernels.cu',
  output: 'kernels.fatbin',
  depfile: 'kernels.d',
  command: [
    [find_program('bash'), files('compile.sh'), source_root, '@INPUT@', '@OUTPUT@', '@DEPFILE@'],
    nvcc_command,
    chips,
    ['-gencode', 'arch=compute_@0@,code=compute_@0@'.format(newest)],
    ['-Xfatbin', '-compress-all', '--threads', '2'],
  ],
)
# A C file that defines ringlet_fatbin.
kernels_image = custom_target(
  input: kernels_fatbin,
  output: 'kernels_image.c',
  capture: true,
  command: [
    find_program(fs.parent(nvcc_path) / 'bin2c', 'bin2c'),
    ['--const', '--type', 'longlong', '--name', 'ringlet_fatbin', '@INPUT@'],
  ],
)
