compiler_sources += files('algebra.c', 'fft.c', 'routine.c', 'routines.c')
