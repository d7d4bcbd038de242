compiler_sources += files('assembler.c', 'inspect.c')
compiler_arguments += '-DTD_CUDA_LIBRARIES="@0@"'.format(has_cuda ? cuda_root / 'lib64' : '/usr/local/cuda/lib64')
