compiler_sources += files('cost.c', 'cpu.c', 'gpu.c')
