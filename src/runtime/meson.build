runtime_lib = static_library(
  'ringlet_runtime',
  'setup/fabric.cpp',
  'gpu/batch.cpp',
  'gpu/device_plans.cpp',
  'gpu/gpu_fabric.cpp',
  'gpu/gpu_finite_check.cpp',
  'gpu/gpu_meter.cpp',
  'gpu/gpu_rank.cpp',
  'gpu/gpu_trace.cpp',
  'gpu/gpus.cpp',
  'gpu/gpu_watchdog.cpp',
  'gpu/handshakes.cpp',
  'gpu/launcher.cpp',
  'gpu/mapper.cpp',
  'gpu/proxy.cpp',
  'gpu/registry.cpp',
  'gpu/straight.cpp',
  'gpu/wiring.cpp',
  'internal_calls.cpp',
  'host/matcher.cpp',
  'host/pair_tuning.cpp',
  'common/finite_check.cpp',
  'common/mismatch.cpp',
  'progress.cpp',
  'setup/measure.cpp',
  'setup/setup.cpp',
  'setup/subsets.cpp',
  'common/trace.cpp',
  'setup/tuning.cpp',
  'common/watchdog.cpp',
  dependencies: [control_dep, schedule_dep, kernels_dep, json_dep],
  kwargs: layer,
)

# Inlining across these files and the API's shortens a small call.
hot_path_arguments = []
hot_path_link_arguments = []
if meson.get_compiler('cpp').get_id() == 'gcc' and get_option('b_sanitize') == 'none'
  hot_path_arguments = ['-flto', '-fno-semantic-interposition', '--param=inline-unit-growth=200', '--param=max-inline-insns-auto=160']
  # Otherwise a change elsewhere moves this code within its cache lines, which can cost 7%.
  hot_path_arguments += '-falign-functions=64'
  if host_machine.cpu_family() == 'x86_64'
    # GCC would clear each Call with `rep stos`, which is slow to start.
    hot_path_arguments += '-mmemset-strategy=vector_loop:512:noalign,libcall:-1:noalign'
    # It would also copy with `rep movs` wherever it knows that a length is under 8 KiB.
    hot_path_arguments += '-mmemcpy-strategy=vector_loop:256:noalign,libcall:-1:noalign'
  endif
  hot_path_link_arguments = hot_path_arguments + ['-flto-partition=one']
endif
hot_path_sources = files('communicator.cpp', 'host/engine.cpp', 'host/executor.cpp', 'common/plans.cpp')

# A unity build makes one object of a library, so whatever links any of it needs all that it calls.
runtime_libs = [runtime_lib]
if get_option('unity') != 'off'
  runtime_libs += static_library(
    'ringlet_engine',
    hot_path_sources,
    dependencies: [control_dep, schedule_dep, kernels_dep],
    kwargs: layer,
  )
  hot_path_sources = []
  hot_path_arguments = []
  hot_path_link_arguments = []
endif

runtime_dep = declare_dependency(
  link_with: runtime_libs,
  dependencies: [control_dep, schedule_dep, kernels_dep],
)
