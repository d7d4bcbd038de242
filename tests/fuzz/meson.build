# scripts/fuzz-readers builds these. Only clang can link them; other compilers just compile them.
foreach form, reader : {'text': 'td_parse_module', 'proto': 'td_read_program', 'stablehlo': 'td_load_program'}
  target = static_library(form + '_fuzz_target', 'reader_fuzzer.c', '../support/round_trip.c',
    form == 'stablehlo' ? stablehlo_sources : [], c_args: '-DTD_FUZZED_READER=' + reader, dependencies: core)
  if cc.get_id() == 'clang'
    executable(form + '_fuzzer', link_whole: target, link_args: '-fsanitize=fuzzer', dependencies: core,
      build_by_default: false)
  endif
endforeach
target = static_library('npy_fuzz_target', 'npy_fuzzer.c', dependencies: core)
if cc.get_id() == 'clang'
  executable('npy_fuzzer', link_whole: target, link_args: '-fsanitize=fuzzer', dependencies: core,
    build_by_default: false)
endif
executable('serialize_seed', 'serialize_seed.c', dependencies: core, build_by_default: false)

differential_sources = []
foreach name : ['bounds', 'builder', 'check', 'data', 'generate', 'judge', 'make_algebra', 'make_arithmetic',
  'make_attention', 'make_movement', 'make_pairs', 'make_tensor_cores',
  'run', 'run_on_gpu', 'run_sharded', 'shardings', 'shrink']
  differential_sources += files('differential' / name + '.c')
endforeach
differential_parts = declare_dependency(
  link_with: static_library('differential', differential_sources, dependencies: [client, compiler, devices]),
  dependencies: [client, compiler, devices])
differential_fuzzer = executable('differential_fuzzer', 'differential/main.c', dependencies: differential_parts)
foreach name : ['differential', 'packed', 'partition', 'schedules', 'updates']
  test(name, executable(name + '_test', name + '_test.c', 'samples.c', '../support/networks.c',
      dependencies: [differential_parts, test_main]),
    suite: 'fuzz', env: test_environment, timeout: 600)
endforeach

# For scripts/fuzz-requests.
target = static_library('request_fuzz_target', 'request_fuzzer.c', '../support/job.c', dependencies: [server, client])
if cc.get_id() == 'clang'
  executable('request_fuzzer', link_whole: target, link_args: ['-fsanitize=fuzzer', '-Wl,--build-id'],
    dependencies: [server, client], build_by_default: false)
endif
executable('request_seed', 'request_seed.c', '../support/job.c', dependencies: core, build_by_default: false)
