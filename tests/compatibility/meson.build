# Programs that were compiled with a release's headers must run on today's libraries. A release's
# folder has its headers and its libraries' symbols, and never changes.
release = '0.1.0'
released_headers = include_directories(release)

foreach language, source : {'c': 'program.c', 'cpp': 'program.cpp'}
  program = executable(
    language + '_program',
    source,
    include_directories: released_headers,
    link_with: [ringlet_lib, ddp_lib],
    dependencies: threads_dep,
    override_options: test_options,
  )
  test('compatibility_' + language, program, suite: 'compatibility', timeout: 300)
endforeach

foreach library : [ringlet_lib, ddp_lib, nccl_lib]
  test(
    'compatibility_lib' + library.name(),
    find_program('bash'),
    args: [files('check_symbols.sh'), library, files(release / 'lib@0@.txt'.format(library.name()))],
    suite: 'compatibility',
  )
endforeach
