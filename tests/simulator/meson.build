# Stand-ins for NVIDIA's libraries, which scripts/with-simulated-gpu puts first on the library path. They are never
# installed and run only where they were built. Every GPU test waits for them, so they are always optimized.
simulator_options = {
  'c_args': ['-fopenmp-simd', '-fno-math-errno', '-fno-trapping-math'] + cc.get_supported_arguments('-march=native'),
  'dependencies': [core, cuda_headers, threads],
  'gnu_symbol_visibility': 'hidden',
  'include_directories': includes,
  'link_args': '-Wl,--default-symver',
  'override_options': ['optimization=2'],
}
simulated_cudart = shared_library('cudart',
  'ptx/access.c', 'ptx/decode.c', 'ptx/execute.c', 'ptx/matrices.c', 'ptx/operations.c',
  'ptx/parse.c', 'ptx/scan.c', 'runtime/control.c', 'runtime/device.c', 'runtime/graph.c',
  'runtime/kernel.c', 'runtime/memory.c', 'runtime/sharing.c', 'runtime/stream.c',
  soversion: '13', kwargs: simulator_options)
simulated_linker = shared_library('nvJitLink', 'runtime/linker.c', soversion: '13', kwargs: simulator_options)
simulator_options += {'link_with': simulated_cudart}
subdir('libraries')
simulated_cublaslt = shared_library('cublasLt', simulated_cublaslt_sources, soversion: '13', kwargs: simulator_options)

# For tests that run on the simulator: give them `env: simulator_environment, depends: simulator`.
simulator = [simulated_cudart, simulated_cublaslt,
  shared_library('cublas', simulated_cublas_sources, soversion: '13', kwargs: simulator_options),
  shared_library('cufft', simulated_cufft_sources, soversion: '12', kwargs: simulator_options),
  shared_library('cusolver', simulated_cusolver_sources, soversion: '12', kwargs: simulator_options)]
if has_cudnn
  simulator += shared_library('cudnn', simulated_cudnn_sources, soversion: '9', kwargs: simulator_options)
endif
if has_nccl
  simulated_nccl = shared_library('nccl', 'nccl/calls.c', 'nccl/communicator.c', 'nccl/kernel.c', 'nccl/network.c',
    soversion: '2', kwargs: simulator_options)
  simulator += simulated_nccl
endif
simulator += simulated_linker
simulator_environment = test_environment + {
  'LD_LIBRARY_PATH': meson.current_build_dir(),
  'TENSORD_SIM_DEVICES': '1',
  'TENSORD_SIM_PTXAS': cuda_root / 'bin/ptxas',
}
