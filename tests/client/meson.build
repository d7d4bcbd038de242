# These use the shared library, and so only what the public header offers.
fixture = declare_dependency(
  link_with: static_library('fixture', '../support/fixture.c', dependencies: [test_main.partial_dependency(
    includes: true, compile_args: true), check]),
  dependencies: [test_main, libtensord, libm, threads])

foreach name : ['literal', 'npy', 'builder', 'ops', 'feed', 'packed', 'session', 'lost_server']
  test(name, executable(name + '_test', name + '_test.c', dependencies: fixture),
    suite: 'client', env: test_environment, depends: tensord, timeout: 600)
endforeach
test('collectives', executable('collectives_test', 'collectives_test.c', '../support/collective_cases.c',
    dependencies: fixture),
  suite: 'client', env: test_environment, depends: tensord, timeout: 600)
subdir('tensorctl')

test('allocation', executable('allocation_test', 'allocation_test.c', dependencies: [test_main, client],
    c_args: '-DTENSORD="@0@"'.format(tensord.full_path()),
    link_args: '-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray'),
  suite: 'client', env: test_environment, depends: tensord, timeout: 600)

test('interface', find_program('check-interface'), args: [files('../../include/tensord.h'), shared_client],
  suite: 'client', timeout: 120)
