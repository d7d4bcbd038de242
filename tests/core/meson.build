hlo_testing = static_library('hlo_testing', 'hlo_testing.c', '../support/round_trip.c',
  c_args: '-DTD_TEST_PROGRAMS="@0@"'.format(meson.current_source_dir() / 'programs'), dependencies: [core, check])
foreach name : ['hlo_proto', 'hlo_text', 'hlo_verify', 'sharding']
  test(name, executable(name + '_test', name + '_test.c', link_with: hlo_testing, dependencies: [core, test_main]),
    env: test_environment, timeout: 300)
endforeach

foreach name : ['base', 'evaluator', 'evaluator_ops']
  test(name, executable(name + '_test', name + '_test.c', dependencies: [core, test_main, threads]),
    suite: 'core', env: test_environment)
endforeach
