compiler_sources += files('algebra.c', 'attention.c', 'attention_form.c', 'concatenate.c', 'fft.c', 'lapack.c',
  'routine.c', 'routines.c')
