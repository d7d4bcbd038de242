server_harness = static_library('server_harness', 'harness.c', 'hosts.c', 'members.c', 'peer.c', dependencies: [client, check],
  c_args: '-DTENSORD="@0@"'.format(tensord.full_path()))

foreach name : ['access', 'compile', 'credentials', 'identity', 'network', 'process', 'protocol', 'publish', 'ring',
    'mailbox', 'run', 'sharing', 'tuple', 'config', 'discovery', 'restart', 'store', 'usage', 'weights', 'company',
    'gang', 'job']
  test(name, executable(name + '_test', name + '_test.c', link_with: server_harness,
      dependencies: [test_main, client, jansson]),
    suite: 'server', env: test_environment, depends: tensord, timeout: 600)
endforeach

test('memory_limit', executable('memory_test', 'memory_test.c', link_with: server_harness,
    dependencies: [test_main, client]),
  suite: 'server', env: test_environment, depends: tensord, timeout: 600)

test('operation', executable('operation_test', 'operation_test.c', link_with: server_harness,
    dependencies: [test_main, client, server]),
  suite: 'server', env: test_environment, depends: tensord, timeout: 600)

failing_tensord = executable('failing_tensord', 'failing_allocator.c', 'failing_disk.c',
  objects: tensord.extract_objects('main.c'), dependencies: server,
  link_args: ['-Wl,--build-id,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc',
    '-Wl,--wrap=pread64,--wrap=pwrite64,--wrap=fsync,--wrap=link,--wrap=rename'])
foreach name : ['crash', 'failure']
  test(name, executable(name + '_test', name + '_test.c', '../support/job.c', link_with: server_harness,
      dependencies: [test_main, client], c_args: '-DFAILING_TENSORD="@0@"'.format(failing_tensord.full_path())),
    suite: 'server', env: test_environment, depends: [tensord, failing_tensord], timeout: 600)
endforeach

test('rotation', executable('rotation_test', 'rotation_test.c', link_with: server_harness,
    dependencies: [test_main, client], c_args: '-DIS_GPU=0'),
  suite: 'server', env: test_environment, depends: tensord, timeout: 600)

lying_tensord = executable('lying_tensord', 'lying_child.c', objects: tensord.extract_objects('main.c'),
  dependencies: server, link_args: '-Wl,--build-id,--wrap=td_link_write')
test('executors', executable('executors_test', 'executors_test.c', link_with: server_harness,
    dependencies: [test_main, client, devices], c_args: '-DLYING_TENSORD="@0@"'.format(lying_tensord.full_path())),
  suite: 'server', env: test_environment, depends: [tensord, lying_tensord], timeout: 600)

# Clients and compile workers are killed at random, under load.
test('soak', soak, args: '3', suite: 'server', env: test_environment, depends: tensord, timeout: 600)
