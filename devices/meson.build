child_sources = files('child/file_rules.c', 'child/link.c', 'child/parent.c', 'child/sandbox.c')
device_sources = child_sources + files('device.c', 'exchange.c', 'exchange_in_memory.c', 'plan.c', 'child/child.c',
  'cpu/code_pages.c', 'cpu/convoy.c', 'cpu/convoy_order.c', 'cpu/convoy_steps.c', 'cpu/cpu.c',
  'cpu/loader.c', 'cpu/routines.c', 'cpu/run.c', 'cpu/streaming.c',
  'cpu/library/attention.c', 'cpu/library/concatenate.c', 'cpu/library/fft.c', 'cpu/library/routine.c', 'cpu/routine_table.c',
  'cuda/cuda.c',
  'executor/arrays.c', 'executor/executor.c', 'executor/process.c', 'executor/runs.c',
  'fair/arbiter.c', 'fair/queue.c',
  'host/gang.c', 'host/host.c', 'host/image.c', 'host/lookahead.c', 'host/members.c', 'host/memory.c', 'host/resident.c',
  'host/teams.c', 'host/threads.c',
  'interpreter/interpreter.c', 'interpreter/meetings.c', 'interpreter/staging.c',
  'remote/buffers.c', 'remote/cliques.c', 'remote/members.c',
  'remote/images.c', 'remote/pinned.c', 'remote/programs.c', 'remote/proxy.c', 'remote/remote.c',
  'remote/streams.c', 'remote/tally.c', 'remote/transfers.c', 'remote/turns.c')
# Code in vectors is compiled for each width, in bytes.
vector_widths = {'16': []}
if host_machine.cpu_family() == 'x86_64'
  vector_widths += {'32': ['-mavx2', '-mfma'], '64': ['-mavx512f', '-mavx512dq', '-mfma']}
endif
vector_libraries = []
subdir('cpu/attention')
subdir('cpu/fft')
subdir('cpu/math')
subdir('cpu/algebra')
subdir('job')
device_dependencies = [core, llvm, openssl, threads, ucx_headers, libraries['libseccomp'], libraries['libuv']]

devices = declare_dependency(
  link_with: static_library('devices', device_sources, link_whole: vector_libraries,
    # Generated code lacks the signature that clang's sanitizer reads before each function.
    c_args: cc.get_supported_arguments('-fno-sanitize=function'), dependencies: device_dependencies),
  link_args: lapack_hooks + ucx_hooks,
  dependencies: device_dependencies)

cuda_worker_sources = child_sources + files('device.c', 'exchange.c', 'plan.c')
foreach name : ['clocks', 'copy', 'graph', 'images', 'launch', 'loader', 'main', 'memory', 'pinned', 'probes/halves',
                'probes/kernel', 'probes/probes', 'probes/products', 'process', 'ptx', 'spares', 'stream']
  cuda_worker_sources += files('cuda/worker' / name + '.c')
endforeach
subdir('cuda/worker/gangs')
subdir('cuda/worker/libraries')
