core_sources += files('fft.c', 'libraries.c', 'stretches.c')
