device_sources += files('batch.c', 'fiber.c', 'hooks.c', 'kernels_double.c', 'kernels_single.c', 'lane.c', 'matrix.c',
  'openblas.c', 'problem.c', 'product.c', 'reflectors.c', 'spectral.c', 'triangular.c', 'tridiagonal.c')
# OpenBLAS must find the functions of hooks.c in the program.
lapack_hooks = ['-Wl,--export-dynamic-symbol=[sdczi]*_', '-Wl,--export-dynamic-symbol=blas_memory_*']
