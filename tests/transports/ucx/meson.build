if 'ucx' not in modules
  subdir_done()
endif

ucx_beside = custom_target(
  input: module_lib_named['ucx'],
  output: 'libringlet-ucx.so',
  command: link_beside,
  build_by_default: true,
)

foreach name, parts : {
  'links': [files('links_test.cpp'), conformance_dep],
  'calls': [[], module_calls_dep],
}
  program = executable(
    name + '_test',
    parts[0],
    'environment.cpp',
    dependencies: [test_dep, parts[1]],
    override_options: test_options,
  )
  # ../on_soft_roce.sh runs them on rc_verbs.
  foreach carrier, route : {'posix': 'posix/memory', 'tcp': 'tcp/lo'}
    test(
      'ucx_@0@_@1@'.format(carrier, name),
      program,
      env: {'TEST_TRANSPORT': 'ucx', 'TEST_ROUTE': route, 'UCX_TLS': carrier, 'UCX_NET_DEVICES': 'lo'},
      depends: ucx_beside,
      timeout: 600,
    )
  endforeach
endforeach
