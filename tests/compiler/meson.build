rewriting = static_library('rewriting', 'rewriting.c', '../support/collective_cases.c', '../support/networks.c',
  '../support/op_cases.c',
  dependencies: [compiler, check])
foreach name : ['collectives', 'expand', 'index', 'kernel', 'loops', 'passes', 'scale', 'scan', 'simplify', 'stopping',
  'working_memory'] + (has_cuda ? ['overlap'] : [])
  test(name, executable(name + '_test', name + '_test.c', link_with: rewriting, dependencies: [compiler, test_main]),
    suite: 'compiler', env: test_environment, timeout: 300)
endforeach
test('stablehlo', executable('stablehlo_test', 'stablehlo_test.c', '../support/round_trip.c', link_with: rewriting,
    c_args: '-DTD_ARTIFACTS="@0@"'.format(meson.current_source_dir() / 'artifacts'),
    dependencies: [compiler, test_main]),
  suite: 'compiler', env: test_environment, timeout: 300)
