# Made without the project's flags, so that they call into no sanitizer.
kernel_objects = []
foreach variant : ['1', '2', '3']
  kernel_objects += custom_target(input: 'kernels.c', output: 'kernels@0@.o'.format(variant),
    command: [cc.cmd_array(), '-c', '-O1', '-fPIC', '-DVARIANT=' + variant, '@INPUT@', '-o', '@OUTPUT@'],
    build_by_default: true)
endforeach

foreach name : ['arbiter', 'attention', 'convoy', 'cpu', 'fft', 'loader', 'math', 'memory', 'teams']
  test(name, executable(name + '_test', name + '_test.c', 'plans.c', 'jobs.c', dependencies: [test_main, devices],
      c_args: '-DOBJECT_FOLDER="@0@"'.format(meson.current_build_dir())),
    suite: 'devices', env: test_environment, depends: kernel_objects, timeout: 600)
endforeach

test('job', executable('job_test', 'job_test.c', 'members.c', dependencies: [test_main, devices]),
  suite: 'devices', env: test_environment, timeout: 600)
