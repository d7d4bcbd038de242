compiler_sources += files('batch_norm.c', 'eigh.c', 'expand.c', 'fft.c', 'matrices.c', 'precision.c', 'qr.c',
  'ragged_dot.c', 'random.c', 'rotations.c', 'scan.c', 'svd.c', 'select_and_scatter.c', 'topk.c', 'triangular.c', 'tridiagonal.c')
