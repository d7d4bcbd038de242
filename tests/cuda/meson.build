# These are clients of a server, which they start from the build's root. They run on a real GPU too.
gpu_harness = static_library('gpu_harness', '../server/harness.c', '../server/peer.c', 'gpu.c',
  dependencies: [client, check], c_args: '-DTENSORD="server/tensord"')

foreach name : ['device', 'executors', 'graphs', 'kernels', 'routes', 'routines', 'transfers'] + (
    has_cudnn ? ['attention', 'libraries', 'profile'] : [])
  test(name, executable(name + '_test', name + '_test.c', link_with: gpu_harness,
      dependencies: [test_main, client, jansson]),
    suite: 'cuda', env: simulator_environment, depends: [tensord, tensord_cuda, tensorctl, simulator],
    workdir: meson.project_build_root(), timeout: 600)
endforeach

if has_nccl
  ranks_sources = files('ranks.c', '../support/collective_cases.c')
  test('gangs', executable('gangs_test', 'gangs_test.c', ranks_sources, link_with: gpu_harness,
      dependencies: [test_main, client]),
    suite: 'cuda', env: simulator_environment + {'TENSORD_SIM_PTXAS': ''},
    depends: [tensord, tensord_cuda, tensorctl, simulator],
    workdir: meson.project_build_root(), timeout: 600)
  test('job', executable('job_test', 'job_test.c', '../server/hosts.c', '../server/members.c', ranks_sources,
      link_with: gpu_harness, dependencies: [test_main, client]),
    suite: 'cuda', env: simulator_environment + {'TENSORD_SIM_PTXAS': ''}, depends: [tensord, tensord_cuda, simulator],
    workdir: meson.project_build_root(), timeout: 600)
  test('one_rank', executable('one_rank_test', 'one_rank_test.c', nccl_sources,
      dependencies: [test_main, core, cudart, threads]),
    suite: 'cuda', env: simulator_environment, depends: simulator)
  test('nccl_rules', executable('nccl_rules_test', 'nccl_rules_test.c', link_with: [simulated_cudart, simulated_nccl],
      dependencies: [test_main, client, cuda_headers]),
    suite: 'cuda', env: simulator_environment)
endif

test('rotation', executable('rotation_test', '../server/rotation_test.c', link_with: gpu_harness,
    dependencies: [test_main, client], c_args: '-DIS_GPU=1'),
  suite: 'cuda', env: simulator_environment, depends: [tensord, tensord_cuda, simulator],
  workdir: meson.project_build_root(), timeout: 600)

test('differential', differential_fuzzer, args: ['--cuda', '--count', '200'],
  suite: 'cuda', env: simulator_environment + {'TENSORD_SIM_PTXAS': ''}, depends: [tensord_cuda, simulator],
  timeout: 600)

executable('time_copy', 'bundle/time_copy.c', dependencies: cudart)
executable('time_transfers', 'bundle/time_transfers.c', dependencies: client)
test('bundle', find_program('bundle/test-run'), suite: 'cuda')
