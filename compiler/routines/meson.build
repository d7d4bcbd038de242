compiler_sources += files('algebra.c', 'attention.c', 'attention_cpu.c', 'attention_form.c', 'concatenate.c', 'eigenvectors.c', 'fft.c', 'lapack.c',
  'routine.c', 'routines.c', 'triangles.c')
