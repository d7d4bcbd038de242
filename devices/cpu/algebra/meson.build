device_sources += files('batch.c', 'coroutine.c', 'fiber.c', 'hooks.c', 'matrix.c', 'openblas.c', 'problem.c', 'product.c',
  'reflectors.c', 'spectral.c', 'triangular.c', 'tridiagonal.c')

foreach bytes, flags : vector_widths
  vector_libraries += static_library('algebra_' + bytes, 'kernels_double.c', 'kernels_single.c', 'rotations.c', 'secular.c',
    c_args: flags + ['-ffp-contract=fast', '-fno-math-errno', '-DTD_LEVEL=' + bytes], dependencies: core)
endforeach

# OpenBLAS must find the functions of hooks.c in the program.
lapack_hooks = ['-Wl,--export-dynamic-symbol=[sdczi]*_', '-Wl,--export-dynamic-symbol=blas_memory_*']
