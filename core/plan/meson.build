core_sources += files('libraries.c', 'stretches.c')
