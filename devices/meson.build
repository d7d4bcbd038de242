device_sources = files('device.c', 'plan.c',
  'cpu/code_pages.c', 'cpu/cpu.c', 'cpu/loader.c', 'cpu/routines.c',
  'cuda/buffers.c', 'cuda/cuda.c', 'cuda/link.c', 'cuda/pinned.c', 'cuda/programs.c', 'cuda/streams.c',
  'cuda/transfers.c',
  'host/host.c', 'host/image.c', 'host/memory.c', 'host/threads.c', 'host/turns.c',
  'interpreter/interpreter.c', 'interpreter/staging.c')

devices = declare_dependency(
  link_with: static_library('devices', device_sources,
    # Generated code lacks the signature that clang's sanitizer reads before each function.
    c_args: cc.get_supported_arguments('-fno-sanitize=function'), dependencies: [core, llvm, threads]),
  dependencies: [core, llvm, threads])

cuda_worker_sources = files('device.c', 'plan.c')
foreach name : ['clocks', 'copy', 'graph', 'launch', 'loader', 'main', 'memory', 'pinned', 'probes/halves',
                'probes/kernel', 'probes/probes', 'probes/products', 'process', 'ptx', 'spares', 'stream', 'turns']
  cuda_worker_sources += files('cuda/worker' / name + '.c')
endforeach
subdir('cuda/worker/libraries')
