core_sources += files('exchanges.c', 'fft.c', 'libraries.c', 'stretches.c')
